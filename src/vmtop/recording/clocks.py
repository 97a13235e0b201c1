"""The clocks of a sample, and how much time passed between two samples."""

from typing import NamedTuple

from vmtop.model.wall_clock import STEP_US


class Clocks(NamedTuple):
    stored_us: int  # The time in the record's header.
    wall_us: int
    monotonic_us: int
    boot: int
    interval_ms: int


def elapsed_us(before: Clocks, after: Clocks) -> int:
    """The result is always positive. Across a reboot, only the wall clock is usable."""
    wall_us, monotonic_us = after.wall_us - before.wall_us, after.monotonic_us - before.monotonic_us
    if before.boot != after.boot or monotonic_us <= 0:
        return wall_us if wall_us > 0 else max(after.interval_ms * 1000, 1)
    return wall_us if wall_us > 0 and abs(wall_us - monotonic_us) < STEP_US else monotonic_us


def is_steady(before: Clocks, after: Clocks) -> bool:
    """Whether the wall clock, the monotonic clock and the stored time all advanced alike."""
    wall_us = after.wall_us - before.wall_us
    return (
        before.boot == after.boot
        and abs(after.monotonic_us - before.monotonic_us - wall_us) < STEP_US
        and abs(after.stored_us - before.stored_us - wall_us) < STEP_US
    )
