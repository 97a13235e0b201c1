"""Writes messages to stderr, and results to stdout."""

import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from vmtop.errors import VmtopError
from vmtop.fields.text import printable

if TYPE_CHECKING:
    from vmtop.model.frame import Frame


def print_message(text: str) -> None:
    print(f"vmtop: {printable(text)}", file=sys.stderr)


def discard_stdout() -> None:
    """Call after a failed write, or Python fails again when it flushes stdout at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_stdout()
        raise VmtopError(f"cannot write the output: {error.strerror}") from error


class Printer:
    """Prints the blocks of a dump. The header comes with the first."""

    def __init__(self, header: str) -> None:
        self._header = header

    def print(self, text: str | None) -> None:
        if text is not None:
            write(self._header + text)
            self._header = ""


def dump_format(arguments: Namespace) -> tuple[Callable[["Frame"], str | None], Printer]:
    """A frame without rates, such as the first, has no text."""
    from vmtop.export import dump
    from vmtop.fields.tables import TABLES

    tables = [TABLES[name] for name in dict.fromkeys(arguments.tables or TABLES)]
    if arguments.format == "text":
        writer = dump.text_writer(tables, every_column=bool(arguments.tables))
    else:
        writer = (dump.json_writer if arguments.format == "json" else dump.csv_writer)(tables)
    printer = Printer(dump.csv_header(tables) if arguments.format == "csv" else "")
    return (lambda frame: None if frame.interval_s is None else writer(frame)), printer


def dump_frames(frames: Iterable["Frame"], arguments: Namespace) -> None:
    text_of, printer = dump_format(arguments)
    with_rates = (frame for frame in frames if frame.interval_s is not None)
    for frame in itertools.islice(with_rates, arguments.count):
        printer.print(text_of(frame))
