"""Segments in order of time, read as one recording."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.model.wall_clock import WallClock
from vmtop.recording.codec import MAX_CHUNK_SAMPLES
from vmtop.recording.format import DELTA, KEY, LEAD_IN, Record
from vmtop.recording.segment import Placed, Segment

_END_US = 2**63


class Stamp(NamedTuple):
    """A sample, as its header describes it."""

    time_us: int
    interval_ms: int
    lead_in: bool


class Loss(NamedTuple):
    """Something that could not be read, after the sample at `after_us`."""

    after_us: int
    what: str


class Recording:
    """`segments` is replaced whole, so that one thread may read while another records."""

    def __init__(self) -> None:
        self.segments: tuple[Segment, ...] = ()
        self.clock = WallClock()

    def refresh(self) -> None:
        """Look for segments that have come or gone."""

    def append(self, record: Record) -> None:
        """Add a record of marks. Raises OSError."""
        raise NotImplementedError

    def place_of(self, time_us: int) -> int:
        """The last segment that begins no later, or else the first."""
        return max(bisect.bisect_right(self.segments, time_us, key=lambda s: s.first_us) - 1, 0)

    def backwards(self, time_us: int = _END_US) -> Iterator[Stamp]:
        """The readable samples that are no later, newest first."""
        for segment in reversed([each for each in self.segments if each.first_us <= time_us]):
            key = segment.key_at(time_us)
            while key:
                for stamp in reversed(list(_chunk(segment, key))):
                    if stamp.time_us <= time_us:
                        yield stamp
                        time_us = stamp.time_us - 1
                key = segment.key_before(key.offset)


def _chunk(segment: Segment, key: Placed) -> Iterator[Stamp]:
    samples = (each for each in segment.walk(key.offset, segment.size()) if each.record.is_sample)
    parent = None
    for record, _, _, checksum in itertools.islice(samples, MAX_CHUNK_SAMPLES):
        if parent is not None and (record.kind, record.parent) != (DELTA, parent):
            return
        yield Stamp(record.time_us, record.interval_ms, bool(record.flags & LEAD_IN))
        parent = checksum


class Cursor:
    """Reads on from the last key at or before a time. At the end it can be asked again later.

    A delta is given only if its parent was, and samples only in rising order of time.
    """

    def __init__(self, recording: Recording, time_us: int = 0) -> None:
        self._recording, self._from_us = recording, time_us
        self._segment: Segment | None = None
        self._offset = 0
        self._parent: int | None = None
        self._orphans = False  # Their loss has been reported.
        self.time_us = 0

    def read(self) -> Iterator[Record | Loss]:
        """Whatever there is by now. It may be abandoned after any item."""
        while segment := self._segment or self._begin():
            following = self._following(segment)  # First: once it is there, this one is whole.
            for placed in segment.walk(self._offset, segment.size()):
                if placed.offset != self._offset:
                    skipped, self._offset = placed.offset - self._offset, placed.offset
                    self._orphans = True
                    yield Loss(self.time_us, f"{skipped:,} bytes of {segment.name} are damaged")
                self._offset = placed.end
                if item := self._admit(placed, segment):
                    yield item
            if following is None:
                return
            loss = self.unfinished()
            if following.first_us <= self.time_us:
                overlap = f"{following.name} overlaps {segment.name}, which is shown in its place"
                loss = loss or Loss(self.time_us, overlap)
            self._segment, self._offset, self._parent = following, following.start, None
            self._orphans = following.first_us <= self.time_us
            if loss:
                yield loss

    def unfinished(self) -> Loss | None:
        """What is left over once all has been read."""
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
        place = bisect.bisect_right(segments, segment.first_us, key=lambda each: each.first_us)
        return segments[place] if place < len(segments) else None

    def _admit(self, placed: Placed, segment: Segment) -> Record | Loss | None:
        record = placed.record
        if not record.is_sample:
            return record
        if record.kind != KEY and record.parent != self._parent:
            self._parent, reported, self._orphans = None, self._orphans, True
            return None if reported else Loss(self.time_us, f"a part of {segment.name} is missing")
        if record.time_us <= self.time_us:
            self._parent, reported, self._orphans = None, self._orphans, True
            what = f"a part of {segment.name} is out of order, as when files are joined with cat"
            return None if reported else Loss(self.time_us, what)
        self._parent, self._orphans, self.time_us = placed.checksum, False, record.time_us
        return record
