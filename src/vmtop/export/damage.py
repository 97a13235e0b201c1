"""Finds the damage and gaps in a recording that make its verdict unknown."""

from collections.abc import Iterator

from vmtop.model.verdict import DAMAGED, GAP, Doubt
from vmtop.playback.live import SILENCE_S
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.format import MAX_TIME_US
from vmtop.recording.recording import Cursor, Recording

_INTACT_RANGE = "choose an intact range, with --begin and --end"


def damage(excerpt: Excerpt, first_us: int, last_us: int, whole: bool = True) -> Iterator[Doubt]:
    """Yields the doubts about an excerpt whose frames were read from `first_us` to `last_us`.

    `whole` is false if the caller stopped reading before the end of the excerpt.
    """
    recording = excerpt.recording
    newest = next(recording.backwards(), None)
    reaches_the_end = whole and (newest is None or excerpt.end_us >= newest.time_us)
    before = next(recording.backwards(first_us - 1), None) if excerpt.begin_us else None
    cursor = Cursor(recording, MAX_TIME_US)
    for _ in cursor.read():
        pass
    tail = cursor.unfinished()
    for loss in excerpt.losses:
        in_range = (before.time_us if before else 0) <= loss.after_us < excerpt.end_us
        if loss != tail and (in_range or (reaches_the_end and loss.after_us >= last_us)):
            yield Doubt(DAMAGED, loss.what, _INTACT_RANGE)
    if tail and reaches_the_end and not _is_one_torn_record(recording):
        yield Doubt(DAMAGED, tail.what, _INTACT_RANGE)
    if isinstance(recording, FileRecording) and (reaches_the_end or not before):
        yield from (Doubt(DAMAGED, why, "mend or remove it") for why in recording.skipped.values())
    slack_us = ((newest.interval_ms if newest else 0) / 1000 * 3 + SILENCE_S) * 1e6
    if before and first_us - excerpt.begin_us > slack_us:
        yield Doubt(
            GAP, f"no samples in the range before {excerpt.format_time(first_us)}", _INTACT_RANGE
        )
    if whole and not reaches_the_end and excerpt.end_us - last_us > slack_us:
        yield Doubt(
            GAP, f"no samples in the range after {excerpt.format_time(last_us)}", _INTACT_RANGE
        )


def _is_one_torn_record(recording: Recording) -> bool:
    """A recorder that is still writing, or that lost power, leaves one incomplete last record."""
    segment = recording.segments[-1]
    key = segment.key_at(MAX_TIME_US)
    records = list(segment.walk(key.offset, segment.size())) if key else []
    largest = max((each.end - each.offset for each in records), default=0)
    return bool(records) and segment.size() - records[-1].end <= 2 * largest
