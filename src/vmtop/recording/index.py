"""An index of a recording's marks and end time, built incrementally."""

import bisect
import itertools
from typing import NamedTuple

from vmtop.formatting import format_duration
from vmtop.recording.format import LEAD_IN, MARKS, Record
from vmtop.recording.marks import GAP, LOST, NOTE, REBOOT, Mark, decode_marks, make_mark
from vmtop.recording.recording import Cursor, Loss, Recording

MAX_MARKS = 10_000
_BATCH = 500
_SAME_US = 10 * 10**6
_RANKS = {"critical": 2, "warning": 1, "routine": -1}


class TimedMark(NamedTuple):
    """A mark and its time on the timeline."""

    time_us: int
    mark: Mark
    since_us: int  # Earlier than `time_us` only for a gap.

    @property
    def rank(self) -> int:
        return 3 if self.mark.kind in (NOTE, GAP, REBOOT) else _RANKS.get(self.mark.severity, 0)


def _time_of(timed: TimedMark) -> int:
    return timed.time_us


class Index:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._cursor = recording, Cursor(recording)
        self._last: Record | None = None
        self._tail: Loss | None = None
        self.marks: list[TimedMark] = []  # Sorted by time. Replaced, never changed in place.
        self.thinned = False
        self.complete = False
        self.end_us = next((header.time_us for header in recording.backwards()), 0)

    def scan(self) -> None:
        """Read one batch, and set `complete` if it reached the current end of the recording."""
        found: list[TimedMark] = []
        count = 0
        for item in itertools.islice(self._cursor.read(), _BATCH):
            count += 1
            if isinstance(item, Loss):
                found.append(self._mark_loss(item))
            elif item.kind == MARKS:
                found += self._timed(item, found)
                if len(found) > MAX_MARKS:
                    count = _BATCH
                    break
            elif item.is_sample and not item.flags & LEAD_IN:
                found += _gap_between(self._last, item)
                self._last, self.end_us = item, max(self.end_us, item.time_us)
        self.complete = count < _BATCH
        if self.complete:
            # A partial record may still be being written, so report it only if seen twice.
            before, self._tail = self._tail, self._cursor.unfinished()
            found += [self._mark_loss(before)] if before and before == self._tail else []
        self.add(found)

    def _timed(self, record: Record, found: list[TimedMark]) -> list[TimedMark]:
        """An agent that restarts reports again what happened before it started."""
        marks = []
        for mark in decode_marks(record):
            time_us = record.time_us - round((mark.age_s or 0) * 1e6)
            if mark.age_s is None or not any(
                timed.mark.text == mark.text and abs(timed.time_us - time_us) < _SAME_US
                for timed in (*found, *self.between(time_us - _SAME_US, time_us + _SAME_US))
            ):
                marks.append(TimedMark(time_us, mark, time_us))
        return marks

    def _mark_loss(self, loss: Loss) -> TimedMark:
        time_us = loss.after_us or self._recording.segments[0].first_us
        return TimedMark(time_us, make_mark(LOST, f"Lost: {loss.what}", "warning"), time_us)

    def add(self, marks: list[TimedMark]) -> None:
        if new := [
            timed for timed in marks if timed not in self.between(timed.time_us, timed.time_us)
        ]:
            merged = sorted([*self.marks, *new], key=_time_of)
            if len(merged) > MAX_MARKS:
                merged, self.thinned = _thinned(merged), True
            self.marks = merged

    def between(self, first_us: int, last_us: int) -> list[TimedMark]:
        start = bisect.bisect_left(self.marks, first_us, key=_time_of)
        return self.marks[start : bisect.bisect_right(self.marks, last_us, key=_time_of)]


def _gap_between(before: Record | None, after: Record) -> list[TimedMark]:
    if before is None:
        return []
    seconds = (after.time_us - before.time_us) / 1e6
    if before.boot != after.boot:
        mark = Mark(
            REBOOT, f"The host rebooted; no samples for {format_duration(seconds)}", "warning"
        )
    elif seconds > 2 + 3 * max(before.interval_ms, after.interval_ms) / 1000:
        mark = Mark(GAP, f"No samples for {format_duration(seconds)}", "warning")
    else:
        return []
    return [TimedMark(after.time_us, mark, before.time_us)]


def _thinned(marks: list[TimedMark]) -> list[TimedMark]:
    """Keep the most severe mark of each period."""
    first_us = next((timed for timed in marks if timed.mark.age_s is None), marks[0]).time_us
    period_us = (marks[-1].time_us - first_us) // (MAX_MARKS // 2) + 1
    periods = itertools.groupby(marks, key=lambda timed: (timed.time_us - first_us) // period_us)
    return [max(group, key=lambda timed: timed.rank) for _, group in periods]
