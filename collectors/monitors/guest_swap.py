"""Keeps the last two reports of a guest's swapping. vmtop never asks a guest for one."""

from vmtop.sample.monitor import GuestSwap


def next_report(
    last: GuestSwap | None, in_bytes: int | None, reported_s: int | None
) -> GuestSwap | None:
    """A guest that has never swapped gives None, so that its monitor's data stays the same."""
    if not in_bytes or not reported_s or not (0 < in_bytes < 2**63 and 0 < reported_s < 2**63):
        return None
    if last is None:
        return GuestSwap(in_bytes, reported_s)
    if last.reported_s == reported_s or last.earlier_bytes == last.in_bytes == in_bytes:
        return last
    return GuestSwap(in_bytes, reported_s, last.in_bytes, last.reported_s)
