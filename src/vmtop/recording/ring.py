"""The recent past, in memory and in the format of a file."""

from vmtop.recording.format import KEY, Record
from vmtop.recording.segment import MemorySegment
from vmtop.recording.tape import Tape

KEEP_US = 30 * 60 * 10**6
MAX_BYTES = 64 << 20


class Ring(Tape):
    """Each segment is one chunk, so that the oldest can be dropped."""

    segments: tuple[MemorySegment, ...]

    def append(self, record: Record) -> None:
        if record.kind == KEY:
            chunks = [*self.segments, MemorySegment(record.time_us)]
            chunks[-1].data += record.pack()
            size = sum(chunk.size() for chunk in chunks)
            while len(chunks) > 1 and (
                size > MAX_BYTES or chunks[1].first_us <= record.time_us - KEEP_US
            ):
                size -= chunks.pop(0).size()
            self.segments = tuple(chunks)
        elif self.segments:
            self.segments[-1].data += record.pack()

    def contents(self) -> list[bytes]:
        return [bytes(chunk.data) for chunk in self.segments]
