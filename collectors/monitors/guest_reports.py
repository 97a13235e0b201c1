"""Follows the reports of a guest's balloon driver. vmtop never asks a guest for one."""

from typing import NamedTuple

from vmtop.sample.monitor import GuestSwap, OverdueReport


class Report(NamedTuple):
    """What QEMU has kept of the last one."""

    time_s: int | None  # On the host's wall clock.
    swapped_in_bytes: int | None
    total_bytes: int | None = None
    available_bytes: int | None = None


def _known(number: int | None) -> int | None:
    """QEMU gives 2**64 - 1 for a figure that the guest has not reported."""
    return number if number is not None and 0 <= number < 2**63 else None


class GuestReports:
    """`swap` and `overdue` stay the same while a guest is well, and so does its monitor's data."""

    def __init__(self) -> None:
        self.swap: GuestSwap | None = None
        self.overdue: OverdueReport | None = None
        self.overdue_in_s: float | None = None  # Unless the guest reports before then.
        self._last: tuple[int, int] | None = None
        self._was_running, self._resumed_s = True, 0.0

    def add(self, report: Report, period_s: int | None, state: str | None, now_s: float) -> None:
        """`period_s` is how often QEMU asks the guest, if it does."""
        if not self._was_running:
            self._resumed_s = now_s
        self._was_running, self.overdue, self.overdue_in_s = state == "running", None, None
        time_s, in_bytes = _known(report.time_s), _known(report.swapped_in_bytes)
        if in_bytes is None or not time_s:
            self._last = self.swap = None
            return
        if self._last is None or self._last[1] != time_s:
            last, self._last = self._last, (in_bytes, time_s)
            was_swapping = self.swap and self.swap.in_bytes != self.swap.earlier_bytes
            if last and (last[0] != in_bytes or was_swapping):
                self.swap = GuestSwap(in_bytes, time_s, *last)
        if period_s and self._was_running:
            due_s = max(time_s, self._resumed_s) + 2 * period_s + 1  # Times are whole seconds.
            if now_s <= due_s:
                self.overdue_in_s = due_s - now_s
            else:
                sizes = _known(report.total_bytes), _known(report.available_bytes)
                self.overdue = OverdueReport(time_s, period_s, *sizes)
