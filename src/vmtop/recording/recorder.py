"""Writes records to a file as they come, or to a flight recorder's run of files."""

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
        """`past` is a run of records that the next sample goes on from."""
        self.write_queue, self._rotate = WriteQueue(target), rotate
        self._began_s: float | None = None
        self._size_bytes = self._last_bytes = 0
        self._broken = not past  # The next sample has nothing in the file to build on.
        if past:
            self._began_s = time.monotonic()
            for data in (FILE_HEAD, *past):
                self.write_queue.offer(data, counted=False)

    def wants_key(self) -> bool:
        return not self.write_queue.error and (self._broken or self._is_full())

    def _is_full(self) -> bool:
        rotate, began_s = self._rotate, self._began_s
        if began_s is None or rotate is None:
            return began_s is None
        return bool(
            (rotate.age_s and time.monotonic() - began_s >= rotate.age_s)
            or (rotate.size_bytes and self._size_bytes + self._last_bytes > rotate.size_bytes)
        )

    def add(self, records: Sequence[Record]) -> None:
        """One sample with its marks, or marks alone."""
        first = records[0]
        new_file = first.kind == KEY and self._is_full()
        if first.kind != KEY and (self._began_s is None or (self._broken and first.is_sample)):
            return
        data = b"".join([FILE_HEAD if new_file else b"", *map(Record.pack, records)])
        accepted = self.write_queue.offer(data, new_file=new_file)
        if first.is_sample:
            self._broken = not accepted
        if accepted:
            if new_file:
                self._began_s, self._size_bytes, self._last_bytes = time.monotonic(), 0, 0
            self._size_bytes += len(data)
            self._last_bytes = max(self._last_bytes, len(data))
