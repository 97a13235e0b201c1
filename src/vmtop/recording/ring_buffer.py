"""The recent history, kept in memory in the file format."""

from vmtop.recording.clock_scan import clocks_of_key
from vmtop.recording.format import CLOCK_STEP, KEY, Record
from vmtop.recording.recording import Recording
from vmtop.recording.segment import MemorySegment

KEEP_US = 30 * 60 * 10**6
MAX_BYTES = 64 << 20


class RingBuffer(Recording):
    """Each segment is one chunk, so that the oldest can be dropped."""

    segments: tuple[MemorySegment, ...]

    def __init__(self) -> None:
        super().__init__()
        # This clock is the sum of the intervals, so a jump of the wall clock evicts nothing.
        self._clock_us = 0
        self._began_us: list[int] = []

    def append(self, record: Record) -> None:
        self._clock_us += record.interval_ms * 1000
        if record.kind == KEY:
            if (record.flags & CLOCK_STEP or not self.segments) and (
                clocks := clocks_of_key(record)
            ):
                self.clock.observe(record.time_us, clocks.wall_us)
            self._began_us.append(self._clock_us)
            chunks = [*self.segments, MemorySegment(record.time_us)]
            chunks[-1].data += record.pack()
            size = sum(chunk.size() for chunk in chunks)
            while len(chunks) > 1 and (
                size > MAX_BYTES or self._began_us[1] <= self._clock_us - KEEP_US
            ):
                size -= chunks.pop(0).size()
                del self._began_us[0]
            self.segments = tuple(chunks)
        elif self.segments:
            self.segments[-1].data += record.pack()

    def contents(self) -> list[bytes]:
        return [bytes(chunk.data) for chunk in self.segments]
