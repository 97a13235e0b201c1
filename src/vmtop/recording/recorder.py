"""Writes records to a file as they arrive, or to a flight recorder's rotating files."""

import time
from collections.abc import Sequence

from vmtop.recording.format import FILE_HEAD, KEY, Record
from vmtop.recording.rotation import Rotate
from vmtop.recording.write_queue import WriteQueue
from vmtop.recording.writer_process import Target


class Recorder:
    def __init__(
        self, target: Target, rotate: Rotate | None = None, past: Sequence[bytes] = ()
    ) -> None:
        """`past` holds packed records to write first. The next sample continues from them."""
        self.write_queue, self._rotate = WriteQueue(target), rotate
        self._began_s: float | None = None
        self._size_bytes = self._last_bytes = 0
        self._needs_key = not past  # The file holds no parent for a delta.
        if past:
            self._began_s = time.monotonic()
            for data in (FILE_HEAD, *past):
                self.write_queue.offer(data, counted=False)

    def wants_key(self) -> bool:
        return not self.write_queue.error and (self._needs_key or self._is_full())

    def _is_full(self) -> bool:
        rotate, began_s = self._rotate, self._began_s
        if began_s is None or rotate is None:
            return began_s is None
        return bool(
            (rotate.age_s and time.monotonic() - began_s >= rotate.age_s)
            or (rotate.size_bytes and self._size_bytes + self._last_bytes > rotate.size_bytes)
        )

    def add(self, records: Sequence[Record]) -> None:
        """Write one sample with its marks, or marks alone."""
        first = records[0]
        new_file = first.kind == KEY and self._is_full()
        if first.kind != KEY and (self._began_s is None or (self._needs_key and first.is_sample)):
            return
        data = b"".join([FILE_HEAD if new_file else b"", *map(Record.pack, records)])
        accepted = self.write_queue.offer(data, new_file=new_file)
        if first.is_sample:
            self._needs_key = not accepted
        if accepted:
            if new_file:
                self._began_s, self._size_bytes, self._last_bytes = time.monotonic(), 0, 0
            self._size_bytes += len(data)
            self._last_bytes = max(self._last_bytes, len(data))
