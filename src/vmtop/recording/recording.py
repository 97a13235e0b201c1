"""Segments in order of time, read as one recording."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.model.wall_clock import WallClock
from vmtop.recording.codec import MAX_CHUNK_SAMPLES
from vmtop.recording.format import CHECKPOINT, DELTA, KEY, LEAD_IN, Record
from vmtop.recording.segment import LocatedRecord, Segment

_END_US = 2**63


class SampleHeader(NamedTuple):
    """A sample, as its header describes it."""

    time_us: int
    interval_ms: int
    lead_in: bool
    has_checkpoint: bool


class Loss(NamedTuple):
    """Something that could not be read, after the sample at `after_us`."""

    after_us: int
    what: str


class Recording:
    """`segments` is replaced, never changed, so one thread can read while another records."""

    def __init__(self) -> None:
        self.segments: tuple[Segment, ...] = ()
        self.clock = WallClock()

    def refresh(self) -> None:
        """Pick up segments that were added or removed."""

    def append(self, record: Record) -> None:
        """Add a record of marks. Raises OSError."""
        raise NotImplementedError

    def segment_index_at(self, time_us: int) -> int:
        """The index of the last segment that begins at or before `time_us`, or else 0."""
        return max(bisect.bisect_right(self.segments, time_us, key=lambda s: s.first_us) - 1, 0)

    def backwards(self, time_us: int = _END_US) -> Iterator[SampleHeader]:
        """The readable samples at or before `time_us`, newest first."""
        for segment in reversed([each for each in self.segments if each.first_us <= time_us]):
            key = segment.key_at(time_us)
            while key:
                for header in reversed(list(_chunk(segment, key))):
                    if header.time_us <= time_us:
                        yield header
                        time_us = header.time_us - 1
                key = segment.key_before(key.offset)


def _chunk(segment: Segment, key: LocatedRecord) -> Iterator[SampleHeader]:
    samples = (each for each in segment.walk(key.offset, segment.size()) if each.record.is_sample)
    parent = None
    for record, _, _, checksum in itertools.islice(samples, MAX_CHUNK_SAMPLES):
        if parent is not None and (record.kind, record.parent) != (DELTA, parent):
            return
        flags = bool(record.flags & LEAD_IN), bool(record.flags & CHECKPOINT)
        yield SampleHeader(record.time_us, record.interval_ms, *flags)
        parent = checksum


class Cursor:
    """Reads forward from the last key at or before a time, and can resume as a recording grows.

    A delta is yielded only if its parent was, and samples only in increasing order of time.
    """

    def __init__(self, recording: Recording, time_us: int = 0) -> None:
        self._recording, self._from_us = recording, time_us
        self._segment: Segment | None = None
        self._offset = 0
        self._parent: int | None = None
        self._loss_reported = False  # For the current run of deltas without a parent.
        self.time_us = 0

    def read(self) -> Iterator[Record | Loss]:
        """Yield everything up to the current end. The caller may stop after any item."""
        while segment := self._segment or self._begin():
            # Checked before reading: once a later segment exists, this one is complete.
            following = self._following(segment)
            for located in segment.walk(self._offset, segment.size()):
                if located.offset != self._offset:
                    skipped, self._offset = located.offset - self._offset, located.offset
                    self._loss_reported = True
                    yield Loss(self.time_us, f"{skipped:,} bytes of {segment.name} are damaged")
                self._offset = located.end
                if item := self._validate(located, segment):
                    yield item
            if following is None:
                return
            loss = self.unfinished()
            if following.first_us <= self.time_us:
                overlap = f"{following.name} overlaps {segment.name}, which is shown in its place"
                loss = loss or Loss(self.time_us, overlap)
            self._segment, self._offset, self._parent = following, following.start, None
            self._loss_reported = following.first_us <= self.time_us
            if loss:
                yield loss

    def unfinished(self) -> Loss | None:
        """The damage or partial record that remains after everything has been read, if any."""
        segment = self._segment
        if segment and segment.damage:
            return Loss(self.time_us, segment.damage)
        if segment is None or (rest := segment.size() - self._offset) <= 0:
            return None
        return Loss(
            self.time_us, f"the last {rest:,} bytes of {segment.name} are not a whole record"
        )

    def _begin(self) -> Segment | None:
        if segments := [
            each for each in self._recording.segments if each.first_us <= self._from_us
        ]:
            key = segments[-1].key_at(self._from_us)
            self._segment, self._offset = segments[-1], key.offset if key else segments[-1].start
        elif segments := list(self._recording.segments):
            self._segment, self._offset = segments[0], segments[0].start
        return self._segment

    def _following(self, segment: Segment) -> Segment | None:
        segments = self._recording.segments
        index = bisect.bisect_right(segments, segment.first_us, key=lambda each: each.first_us)
        return segments[index] if index < len(segments) else None

    def _validate(self, located: LocatedRecord, segment: Segment) -> Record | Loss | None:
        record = located.record
        if not record.is_sample:
            return record
        if record.kind != KEY and record.parent != self._parent:
            self._parent, reported, self._loss_reported = None, self._loss_reported, True
            return None if reported else Loss(self.time_us, f"a part of {segment.name} is missing")
        if record.time_us <= self.time_us:
            self._parent, reported, self._loss_reported = None, self._loss_reported, True
            what = f"a part of {segment.name} is out of order, as when files are joined with cat"
            return None if reported else Loss(self.time_us, what)
        self._parent, self._loss_reported, self.time_us = located.checksum, False, record.time_us
        return record
