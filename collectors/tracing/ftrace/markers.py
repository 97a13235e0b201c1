"""Reads QEMU's trace markers from the top-level buffer, without consuming or configuring it."""

import time

from vmtop.collectors.system.hostfs import read_bytes, read_text

BUDGET = 0.02  # Of a core.


def top_clock(tracefs: str) -> str:
    return (read_text(f"{tracefs}/trace_clock") or "[local]").partition("[")[2].partition("]")[0]


class TopMarkers:
    """For a kernel that cannot copy markers to an instance. Reading `trace` consumes nothing."""

    def __init__(self, tracefs: str) -> None:
        self._tracefs = tracefs
        self._last: bytes | None = None
        self._due_s = 0.0

    def is_harmless(self) -> bool:
        """Before Linux 5.7, and with this option, opening that file pauses the tracing."""
        return read_text(f"{self._tracefs}/options/pause-on-trace") == "0"

    def read(self) -> bytes:
        """Return the new marker lines. This call blocks."""
        if time.monotonic() < self._due_s or not self.is_harmless():
            return b""
        began_s = time.thread_time()
        lines = read_bytes(f"{self._tracefs}/trace").splitlines(keepends=True)
        self._due_s = time.monotonic() + (time.thread_time() - began_s) / BUDGET
        marks = [line for line in lines if b": tracing_mark_write: " in line]
        last, self._last = self._last, marks[-1] if marks else b""
        if last is None:
            return b""
        return b"".join(marks[marks.index(last) + 1 :] if last in marks else marks)
