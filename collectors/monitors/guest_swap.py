"""Keeps the last two reports of a guest's swapping. vmtop never asks a guest for one."""

from vmtop.sample.monitor import GuestSwap


def _fits(*numbers: int) -> bool:
    """QEMU gives 2**64 - 1 for a figure that the guest has not reported."""
    return all(0 <= number < 2**63 for number in numbers)


class SwapReports:
    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None
        self._swap: GuestSwap | None = None

    def add(self, in_bytes: int | None, reported_s: int | None) -> GuestSwap | None:
        """The result stays the same while a guest does not swap, and so does its monitor's data."""
        if in_bytes is None or not reported_s or not _fits(in_bytes, reported_s):
            self._last = self._swap = None
        elif self._last is None or self._last[1] != reported_s:
            last, self._last = self._last, (in_bytes, reported_s)
            was_swapping = self._swap and self._swap.in_bytes != self._swap.earlier_bytes
            if last and (last[0] != in_bytes or was_swapping):
                self._swap = GuestSwap(in_bytes, reported_s, *last)
        return self._swap
