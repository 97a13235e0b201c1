"""Puts the files of a recording in order, and their samples on one timeline.

A stored time is valid only for seeking within its file: each run of the recorder starts from the
wall clock, and older files lose the spacing of their samples when that clock steps back.
"""

from collections.abc import Iterable, Mapping, Sequence

from vmtop.model.wall_clock import STEP_US, WallClock
from vmtop.recording.clock_scan import ClockScan
from vmtop.recording.clocks import Clocks, elapsed_us
from vmtop.recording.rotation import began_ms
from vmtop.recording.segment import Segment, Shifts


def in_order(scans: Mapping[Segment, ClockScan]) -> list[Segment]:
    """Sort by the monotonic clock within a boot. Boots are sorted by flight recorder file names,
    which increase even if the clock is set back, or else by the wall clock of their last files."""
    boots: dict[int, list[Segment]] = {}
    for segment in sorted(scans, key=lambda s: (scans[s].first.monotonic_us, scans[s].first)):
        boots.setdefault(scans[segment].first.boot, []).append(segment)

    def began_us(boot: Sequence[Segment]) -> int:
        named_ms = max((began_ms(segment.name) or 0) for segment in boot)
        return named_ms * 1000 or scans[boot[-1]].first.wall_us

    return [segment for boot in sorted(boots.values(), key=began_us) for segment in boot]


def _overlaps(first: Clocks, last: Clocks, following: Clocks) -> bool:
    """Whether `following` overlaps a segment, as the output of `cut` overlaps its source."""
    skew_us = following.wall_us - first.wall_us - (following.monotonic_us - first.monotonic_us)
    return (
        first.boot == following.boot
        and following.monotonic_us <= last.monotonic_us
        and (abs(skew_us) < STEP_US or following.monotonic_us > first.monotonic_us)
    )


class Timeline:
    """The time of each segment's clock points, starting at the first sample's stored time."""

    def __init__(self, scans: Iterable[tuple[Segment, ClockScan]]) -> None:
        self._times: dict[Segment, list[tuple[Clocks, int]]] = {}
        longest: list[tuple[Clocks, int]] = []  # Of the segment that reaches furthest.
        for segment, scan in scans:
            before, time_us = scan.first, scan.first.stored_us
            if longest:
                last, time_us = longest[-1]
                if _overlaps(longest[0][0], last, before):
                    time_us += before.monotonic_us - last.monotonic_us
                else:
                    time_us += elapsed_us(last, before)
            times = self._times[segment] = [(before, time_us)]
            for clocks, follows in scan.points[1:]:
                stored_us = clocks.stored_us - before.stored_us
                passed_us = elapsed_us(before, clocks) if follows else stored_us
                before, time_us = clocks, time_us + passed_us
                times.append((clocks, time_us))
            if not longest or time_us > longest[-1][1]:
                longest = times
        self.last_offset_us = longest[-1][0].wall_us - longest[-1][1] if longest else 0

    def first_us(self, segment: Segment) -> int:
        return self._times[segment][0][1]

    def apply(self, move_us: int) -> WallClock:
        """Set each segment's times, with the whole timeline shifted by `move_us`."""
        clock = WallClock()
        for segment, times in self._times.items():
            segment.shifts = Shifts((c.stored_us, time_us + move_us) for c, time_us in times)
            segment.first_us = times[0][1] + move_us
            for clocks, time_us in times:
                clock.observe(time_us + move_us, clocks.wall_us)
        return clock
