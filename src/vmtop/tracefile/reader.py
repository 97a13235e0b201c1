"""Streams the events of a saved trace, optionally merged with a guest's trace."""

import contextlib
import heapq
import io
import re
import sys
from collections.abc import Iterator
from typing import IO, NamedTuple

from vmtop.compression import Damaged, decompressed
from vmtop.errors import VmtopError
from vmtop.tracefile.parse import MAX_LINE, Line, lost_in, parse_line

HOST, GUEST = "host", "guest"
_TRACE_DAT = b"\x17\x08\x44tracing"
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # As grep --color leaves them.


class Event(NamedTuple):
    time: float | int  # On the host's clock.
    side: str
    line: Line


class TraceFile:
    """A trace in UTF-8, which may be compressed. The path `-` means stdin."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lost = self.skipped = 0

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[str]]:
        with (
            open(sys.stdin.fileno() if self.path == "-" else self.path, "rb") as file,
            decompressed(self.path, file) as stream,
        ):
            head = stream.peek(16)
            if head.startswith(_TRACE_DAT):
                raise VmtopError(
                    f"{self.path} is binary; try: trace-cmd report {self.path} | vmtop trace -"
                )
            yield io.TextIOWrapper(stream, "utf-8-sig", "replace")

    def lines(self) -> Iterator[Line]:
        found = has_nul = False
        try:
            with self._open() as file:
                while text := (rest := file.readline(MAX_LINE)):
                    while len(rest) == MAX_LINE and not rest.endswith("\n"):
                        rest = file.readline(MAX_LINE)
                    text = _COLOUR.sub("", text).replace("\xa0", " ")
                    if line := parse_line(text):
                        found = True
                        yield line
                    elif lost := lost_in(text):
                        self.lost += lost
                    elif text.strip() and not text.startswith(("#", "cpus=", "version =", "CPU ")):
                        self.skipped += 1
                        has_nul |= "\0" in text
        except Damaged as error:
            raise VmtopError(f"cannot read the whole trace: {error}") from error
        except OSError as error:
            raise VmtopError(f"cannot read {self.path}: {error.strerror}") from error
        if not found:
            hint = "; it has NUL bytes, as UTF-16 or a binary file does; save it as UTF-8"
            raise VmtopError(
                f"{self.path} holds no line of ftrace, trace-cmd report or QEMU's log"
                + (hint if has_nul else "")
            )


def host_events(host: TraceFile) -> Iterator[Event]:
    return (Event(line.time, HOST, line) for line in host.lines())


def merged_events(host: TraceFile, guest: TraceFile, tsc_offset: int) -> Iterator[Event]:
    """A guest's TSC is the host's plus the offset, modulo 2**64."""

    def events(file: TraceFile, side: str, offset: int) -> Iterator[Event]:
        for line in file.lines():
            if not isinstance(line.time, int):
                raise VmtopError(
                    f"{file.path} counts in seconds; to be merged, both traces need the TSC: "
                    "echo x86-tsc > /sys/kernel/tracing/trace_clock"
                )
            yield Event((line.time - offset) % 2**64, side, line)

    return heapq.merge(
        events(host, HOST, 0), events(guest, GUEST, tsc_offset), key=lambda e: e.time
    )
