"""Streams the events of a saved trace, optionally merged with a guest's trace."""

import contextlib
import heapq
import io
import re
import sys
from collections.abc import Iterator
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from vmtop.compression import Damaged, decompressed
from vmtop.errors import VmtopError
from vmtop.tracefile import parse
from vmtop.tracefile.parse import MAX_LINE, AnyLine, Time

HOST, GUEST = "host", "guest"
UNTIMED_LOOKAHEAD = 200  # Lines without a timestamp that decide what a file is.
_BINARY = {
    b"\x17\x08\x44tracing": "trace-cmd report -i",
    b"PERFILE2": "perf script -i",
}
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # As grep --color leaves them.
_ARGUMENT = re.compile(r"\b0x[0-9a-f]|[a-z][ =:]+-?\d")


class Event(Struct, frozen=True, gc=False):
    time: Time | None  # On the host's clock.
    side: str
    line: AnyLine
    follows_loss: bool


class TraceFile:
    """A trace in UTF-8, which may be compressed. The path `-` means stdin."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lost = self.skipped = 0
        self.first_skipped: int | None = None  # A line number.
        self._has_nul = self._follows_loss = False

    def events(self, side: str = HOST) -> Iterator[Event]:
        line = None
        try:
            for line in self._lines():
                yield Event(line.time, side, line, self._follows_loss)
                self._follows_loss = False
        except Damaged as error:
            raise VmtopError(f"cannot read the whole trace: {error}") from error
        except OSError as error:
            raise VmtopError(f"cannot read {self.path}: {error.strerror}") from error
        if line is None:
            hint = "; it has NUL bytes, as UTF-16 or a binary file does; save it as UTF-8"
            raise VmtopError(
                f"{self.path} holds no line of ftrace, trace-cmd report, perf script or QEMU's log"
                + (hint if self._has_nul else "")
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[str]]:
        with (
            open(sys.stdin.fileno() if self.path == "-" else self.path, "rb") as file,
            decompressed(self.path, file) as stream,
        ):
            head = stream.peek(16)
            for magic, command in _BINARY.items():
                if head.startswith(magic):
                    raise VmtopError(
                        f"{self.path} is binary; try: {command} {self.path} | vmtop trace -"
                    )
            yield io.TextIOWrapper(stream, "utf-8-sig", "replace")

    def _texts(self) -> Iterator[str]:
        with self._open() as file:
            while text := (rest := file.readline(MAX_LINE)):
                while len(rest) == MAX_LINE and not rest.endswith("\n"):
                    rest = file.readline(MAX_LINE)
                yield (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\xa0", " ")

    def _lines(self) -> Iterator[AnyLine]:
        """Much text looks like an untimed event, so those count only in a file that starts so."""
        held: dict[int, AnyLine] = {}
        is_untimed: bool | None = None
        for number, text in enumerate(self._texts(), 1):
            if timed := parse.parse_line(text):
                if is_untimed is None:
                    is_untimed = False
                    self._skip(*held)
                    held.clear()
                yield timed
            elif (lost := parse.lost_in(text)) is not None:
                self.lost += lost
                self._follows_loss = True
            elif parse.is_no_event(text):
                continue
            elif is_untimed is False or not (untimed := parse.parse_untimed(text)):
                self._skip(number)
                self._has_nul |= "\0" in text
            elif is_untimed:
                yield untimed
            else:
                held[number] = untimed
                if len(held) == UNTIMED_LOOKAHEAD:
                    events = self._release(held)
                    is_untimed = bool(events) or None
                    yield from events
        yield from self._release(held)

    def _release(self, held: dict[int, AnyLine]) -> list[AnyLine]:
        """The held lines if they are events. A list of names and values, like vmstat, is not."""
        lines = list(held.values())
        if not any(line.tracer == parse.PERF or _ARGUMENT.search(line.text) for line in lines):
            self._skip(*held)
            lines.clear()
        held.clear()
        return lines

    def _skip(self, *numbers: int) -> None:
        self.skipped += len(numbers)
        for number in numbers:
            self.first_skipped = min(number, self.first_skipped or number)


def merged_events(host: TraceFile, guest: TraceFile, tsc_offset: int) -> Iterator[Event]:
    """A guest's TSC is the host's plus the offset, modulo 2**64."""

    def events(file: TraceFile, side: str, offset: int) -> Iterator[Event]:
        for event in file.events(side):
            if not isinstance(event.time, int):
                raise VmtopError(
                    f"{file.path} {'has no times' if event.time is None else 'counts in seconds'}; "
                    "to be merged, both traces need the TSC: "
                    "echo x86-tsc > /sys/kernel/tracing/trace_clock"
                )
            yield replace(event, time=(event.time - offset) % 2**64)

    return heapq.merge(
        events(host, HOST, 0), events(guest, GUEST, tsc_offset), key=lambda e: e.time or 0
    )
