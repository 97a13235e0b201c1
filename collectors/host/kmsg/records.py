"""Reads the records of /dev/kmsg, or of a plain file in its format.

Each open file has its own position in the kernel's buffer, so reading takes nothing from dmesg,
journald or rsyslog. That is not true of /proc/kmsg.
"""

import os
import re
import stat
from typing import NamedTuple

from vmtop.collectors.base import Unavailable
from vmtop.collectors.system.hostfs import as_text
from vmtop.sample.core import MISSING

MAX_RECORDS = 10_000  # In one read. The rest wait for the next.
MAX_FILE_BYTES = 2 << 20  # Of a plain file, only the end is read.
_MAX_RECORD_BYTES = 8192
_KMSG_DEVICE = os.makedev(1, 11)
_RECORD = re.compile(rb"(\d{1,4}),(\d{1,18}),(\d{1,15})(?:,[^;\n]*)?;(.{0,1024})")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


class Record(NamedTuple):
    seq: int
    stamp_ns: int  # On the log's own clock.
    level: int
    is_kernel: bool  # The kernel gives what user space writes another facility than its own.
    text: str


def parse_record(line: bytes) -> Record | None:
    if not (match := _RECORD.match(line)):
        return None
    priority, text = int(match[1]), match[4]
    if b"\\" in text:
        text = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), text)
    return Record(int(match[2]), int(match[3]) * 1000, priority & 7, priority < 8, as_text(text))


class Device:
    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        self._next_seq: int | None = None
        self.lost, self.is_behind = 0, False

    def read(self) -> list[Record]:
        records, self.is_behind = [], True
        for _ in range(MAX_RECORDS):
            try:
                record = parse_record(os.read(self._fd, _MAX_RECORD_BYTES))
            except BlockingIOError:
                self.is_behind = False
                break
            except BrokenPipeError:  # The next record was overwritten. Reading goes on after it.
                continue
            if record:
                self.lost += 0 if self._next_seq is None else record.seq - self._next_seq
                self._next_seq = record.seq + 1
                records.append(record)
        return records

    def close(self) -> None:
        os.close(self._fd)


class PlainFile:
    """It may be appended to, rewritten or replaced."""

    lost, is_behind = 0, False

    def __init__(self, path: str) -> None:
        self._path = path
        self._version: object = None
        self._last = (-1, -1)

    def read(self) -> list[Record]:
        with open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) == self._version:
                return []
            start = file.seek(max(0, status.st_size - MAX_FILE_BYTES))
            lines = file.read(MAX_FILE_BYTES).split(b"\n")[bool(start) :]
        records = [r for r in map(parse_record, lines) if r and (r.seq, r.stamp_ns) > self._last]
        self._version = version
        self._last = max(((r.seq, r.stamp_ns) for r in records), default=self._last)
        return records

    def close(self) -> None:
        """No file stays open."""


def open_log(path: str) -> Device | PlainFile:
    """Opens no other device. A container may have its console or /dev/null in this place."""
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        return PlainFile(path)
    if stat.S_ISCHR(status.st_mode) and status.st_rdev == _KMSG_DEVICE:
        return Device(path)
    raise Unavailable(MISSING, f"{path} is not the kernel's log")
