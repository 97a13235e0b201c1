"""Finds where the wall clock stepped in a file, and reads the samples' clocks there.

Only headers are scanned, and only the chunks around a suspect pair of headers are decompressed.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.recording.clocks import Clocks, is_steady
from vmtop.recording.codec import ClockDecoder, Unreadable
from vmtop.recording.format import CLOCK_STEP, KEY, Record
from vmtop.recording.segment import Segment

SLICE_BYTES = 16 << 20


class ClockPoint(NamedTuple):
    """A sample whose clocks were decoded."""

    clocks: Clocks
    follows: bool  # No readable sample lies between the previous point and this one.


def clocks_of_key(key: Record) -> Clocks | None:
    try:
        return ClockDecoder().decode(key)
    except Unreadable:
        return None


def _is_suspect(before: Record, after: Record) -> bool:
    """Whether the clock may have stepped between two records. Older files have no CLOCK_STEP:
    they store the wall clock's time, or 1 µs more than the previous sample."""
    passed_ms = (after.time_us - before.time_us) / 1000
    shortest_ms, longest_ms = sorted((before.interval_ms, after.interval_ms))
    return bool(
        after.flags & CLOCK_STEP
        or before.boot != after.boot
        or not shortest_ms / 4 < passed_ms < 1000 + 2 * longest_ms
    )


class ClockScan:
    """The clocks of a segment's first and last samples, and of those around each clock step."""

    def __init__(self, segment: Segment, first: Clocks) -> None:
        self._segment, self.first = segment, first
        self.points = [ClockPoint(first, True)]
        self._offset = segment.start  # Of the last key that was scanned.
        self._size = 0
        self._decoded_to = segment.start  # The end of the last point's record.

    def update(self, following: Clocks | None, thorough: bool) -> bool:
        """Scan new data, and return whether there was any. Unless `thorough`, a slice is skipped
        if the clocks at its two ends agree. `following` is the first sample of the next segment."""
        segment, size = self._segment, self._segment.size()
        if size <= self._size:
            return False
        self._size, begin = size, self.points[-1].clocks
        while key := segment.first_key(self._offset + SLICE_BYTES, size, stored=True):
            end = clocks_of_key(key.record)
            if thorough or end is None or not is_steady(begin, end):
                self._scan(key.end)
            self._offset, begin = key.offset, end or begin
        if thorough or following is None or not is_steady(begin, following):
            self._scan(size)
        return True

    def _scan(self, limit: int) -> None:
        """Decode the chunks around suspect headers up to `limit`, and always the last chunk."""
        keys, wanted, before, was_suspect = [self._offset], set[int](), None, False
        for offset, record in self._segment.headers(self._offset, limit):
            if not record.is_sample:
                continue
            chunk_before = len(keys) - 1
            if record.kind == KEY and offset > keys[-1]:
                keys.append(offset)
            suspect = before is not None and _is_suspect(before, record)
            if suspect or was_suspect:  # The pair after a suspect run is also too close together.
                wanted |= {chunk_before, len(keys) - 1}
            before, was_suspect = record, suspect
        chunks = list(itertools.pairwise([*keys, limit]))
        for index in sorted({*wanted, len(keys) - 1}):
            self.points += self._decode(*chunks[index])
        self._offset = keys[-1]

    def _decode(self, offset: int, limit: int) -> Iterator[ClockPoint]:
        follows, self._decoded_to = offset <= self._decoded_to, limit
        decoder, last_us = ClockDecoder(), self.points[-1].clocks.stored_us
        for located in self._segment.walk(offset, limit, stored=True):
            if located.record.is_sample:
                try:
                    clocks = decoder.decode(located.record)
                except Unreadable:
                    continue
                if clocks.stored_us > last_us:
                    yield ClockPoint(clocks, follows)
                    follows, last_us = True, clocks.stored_us
