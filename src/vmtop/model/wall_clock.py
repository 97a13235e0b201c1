"""What the host's wall clock showed at each time of a timeline.

The timeline follows the monotonic clock. The two differ by a constant until the wall clock steps.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

STEP_US = 20_000  # The two clocks are read one after the other, so a smaller change is noise.
MAX_WALL_US = 2**32 * 10**6


class Period(NamedTuple):
    """A part of the timeline in which the wall clock did not step."""

    first_us: int
    last_us: int
    offset_us: int  # The wall clock minus the timeline.


class WallClock:
    def __init__(self) -> None:
        self._steps: list[tuple[int, int]] = []  # A time, and the offset from then on.

    def observe(self, time_us: int, wall_us: int) -> None:
        """Records the wall clock at one time. Calls must be in ascending order of `time_us`."""
        steps = self._steps
        if not steps or (
            time_us > steps[-1][0] and abs(wall_us - time_us - steps[-1][1]) >= STEP_US
        ):
            steps.append((time_us, wall_us - time_us))

    def _place(self, time_us: int) -> int:
        return max(bisect.bisect_right(self._steps, time_us, key=lambda step: step[0]) - 1, 0)

    def wall_us(self, time_us: int) -> int:
        offset_us = self._steps[self._place(time_us)][1] if self._steps else 0
        return min(max(time_us + offset_us, 0), MAX_WALL_US)

    def periods(self, first_us: int, last_us: int) -> Iterator[Period]:
        """The periods that cover this range. There is at least one."""
        last_us = max(first_us, last_us)
        steps = self._steps[self._place(first_us) : self._place(last_us) + 1] or [(0, 0)]
        starts = [first_us, *(time_us for time_us, _ in steps[1:])]
        ends = [*(time_us - 1 for time_us in starts[1:]), last_us]
        return map(Period, starts, ends, (offset_us for _, offset_us in steps))
