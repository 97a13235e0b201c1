"""Derives the points of a history from a recording, in small steps."""

from collections.abc import Iterator, Sequence

from vmtop.model.history import Point, make_point
from vmtop.playback.playback import Playback
from vmtop.recording.recording import Recording

BATCH = 60


def derive_points(
    recording: Recording, times_us: Sequence[int], vm_patterns: Sequence[str]
) -> Iterator[dict[int, Point] | None]:
    """Yields a batch of points at a time, in the order of `times_us`, and None between."""
    for start in range(0, len(times_us), BATCH):
        yield None
        wanted, found, point = set(times_us[start : start + BATCH]), {}, None
        for entry, frame in Playback.at(recording, min(wanted), vm_patterns).read():
            if entry.time_us in wanted:
                point = found[entry.time_us] = make_point(entry.time_us, frame, point)
            if entry.time_us >= max(wanted):
                break
            yield None
        yield found
