"""A sequence of records in a file or in memory, searched by sync marker without an index."""

import bisect
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vmtop.recording.format import FILE_HEAD, HEADER_BYTES, KEY, SYNC, Record, parse_header

_WINDOW_BYTES = 1 << 16
_MAX_FALSE_HEADERS = 8  # After this many in a row, the bytes that they cover are skipped.


class LocatedRecord(NamedTuple):
    record: Record
    offset: int
    end: int
    checksum: int


class Shifts:
    """Converts between the times that a segment stores and those of its timeline."""

    def __init__(self, pairs: Iterable[tuple[int, int]] = ((0, 0),)) -> None:
        """Each pair is a sample's stored time and its timeline time, in increasing order."""
        self._stored: list[int] = []
        self._timeline: list[int] = []
        for stored_us, timeline_us in pairs:
            if not self._stored or timeline_us - stored_us != self._timeline[-1] - self._stored[-1]:
                self._stored.append(stored_us)
                self._timeline.append(timeline_us)

    def to_timeline(self, stored_us: int) -> int:
        return _convert(stored_us, self._stored, self._timeline)

    def to_stored(self, time_us: int) -> int:
        return _convert(time_us, self._timeline, self._stored)


def _convert(time_us: int, source: list[int], target: list[int]) -> int:
    index = max(bisect.bisect_right(source, time_us) - 1, 0)
    converted = target[index] + time_us - source[index]
    return min(converted, target[index + 1] - 1) if index + 1 < len(target) else converted


class Segment:
    start = len(FILE_HEAD)

    def __init__(self, name: str) -> None:
        self.name = name
        self.first_us = 0  # Of its first sample.
        self.shifts = Shifts()
        self.damage = ""  # Why its end is missing, if that is known.

    def size(self) -> int:
        raise NotImplementedError

    def read(self, offset: int, count: int) -> bytes:
        raise NotImplementedError

    def walk(self, offset: int, limit: int, stored: bool = False) -> Iterator[LocatedRecord]:
        """The intact records that begin in this range, with timeline times, or with stored times
        if `stored` is set."""
        false_headers = 0
        while offset < limit:
            step = 1
            if header := parse_header(self.read(offset, HEADER_BYTES)):
                payload = self.read(offset + HEADER_BYTES, header.size)
                end = offset + HEADER_BYTES + header.size
                if len(payload) == header.size and zlib.crc32(payload) == header.payload_crc:
                    time_us = header.record.time_us
                    time_us = time_us if stored else self.shifts.to_timeline(time_us)
                    record = header.record._replace(time_us=time_us, payload=payload)
                    yield LocatedRecord(record, offset, end, header.checksum)
                    offset, false_headers = end, 0
                    continue
                # A note may have been appended after a truncated record.
                false_headers += 1
                step = 1 if false_headers < _MAX_FALSE_HEADERS else end - offset
            offset = self._find_sync(offset + step, limit)

    def headers(self, offset: int, limit: int) -> Iterator[tuple[int, Record]]:
        """Yield offsets and records with stored times and no payload. Faster than `walk`."""
        window, window_at = b"", offset
        while offset < limit:
            if offset + HEADER_BYTES > window_at + len(window):
                window, window_at = self.read(offset, _WINDOW_BYTES), offset
            index = offset - window_at
            if header := parse_header(window[index : index + HEADER_BYTES]):
                yield offset, header.record
                offset += HEADER_BYTES + header.size
            else:
                offset = self._find_sync(offset + 1, limit)

    def _find_sync(self, offset: int, limit: int) -> int:
        count = 1024
        while offset < limit:
            if (index := self.read(offset, count + len(SYNC)).find(SYNC)) >= 0:
                return offset + index
            offset, count = offset + count, min(2 * count, _WINDOW_BYTES)
        return limit

    def first_key(self, offset: int, limit: int, stored: bool = False) -> LocatedRecord | None:
        return next((p for p in self.walk(offset, limit, stored) if p.record.kind == KEY), None)

    def key_at(self, time_us: int) -> LocatedRecord | None:
        """The last key at or before `time_us`, by binary search."""
        best, low, high = None, self.start, self.size()
        while low < high:
            middle = (low + high) // 2
            key = self.first_key(middle, high)
            if key and key.record.time_us <= time_us:
                best, low = key, key.end
            else:
                high = middle
        return best

    def key_before(self, offset: int) -> LocatedRecord | None:
        while offset > self.start:
            low = max(self.start, offset - _WINDOW_BYTES)
            if keys := [each for each in self.walk(low, offset) if each.record.kind == KEY]:
                return keys[-1]
            offset = low
        return None


class MemorySegment(Segment):
    start = 0

    def __init__(self, first_us: int) -> None:
        super().__init__("the history")
        self.first_us, self.data = first_us, bytearray()

    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, count: int) -> bytes:
        return bytes(self.data[offset : offset + count])
