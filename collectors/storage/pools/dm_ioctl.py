"""DM_TABLE_STATUS, the one ioctl that vmtop makes on device-mapper. See linux/dm-ioctl.h."""

import errno
import fcntl
import os
import struct
from typing import NamedTuple

from vmtop.collectors.base import RUN_AS_ROOT
from vmtop.collectors.system.hostfs import as_text, open_file

TABLE_STATUS = 0xC138FD0C
_HEADER = struct.Struct("=3I3IiI2IQ128s129s7x")
_TARGET = struct.Struct("=QQiI16s")
_TABLE, _BUFFER_FULL = 1 << 4, 1 << 8
_NO_FLUSH = 1 << 11  # Without it, a thin pool commits its metadata.
_SECURE = 1 << 15  # The kernel wipes its copy. The table of a crypt target holds its key.
_SIZES = (1 << 12, 1 << 16, 1 << 20)


class Target(NamedTuple):
    kind: str
    words: list[str]


def request(number: str, table: bool = False, size: int = _SIZES[0]) -> bytes:
    major, minor = map(int, number.split(":"))
    flags = _NO_FLUSH | (_TABLE | _SECURE if table else 0)
    fields = (size, _HEADER.size, 0, 0, flags, 0, 0, os.makedev(major, minor), b"", b"")
    return _HEADER.pack(4, 0, 0, *fields).ljust(size, b"\0")


def parse_reply(reply: bytes) -> list[Target] | None:
    """Returns None if the buffer was too small."""
    start, count, _, flags = _HEADER.unpack_from(reply)[4:8]
    if flags & _BUFFER_FULL:
        return None
    targets, offset = [], start
    for _ in range(count):
        *_, following, kind = _TARGET.unpack_from(reply, offset)
        text = reply[offset + _TARGET.size : reply.index(0, offset + _TARGET.size)]
        targets.append(Target(as_text(kind.rstrip(b"\0")), as_text(text).split()))
        offset = start + following
    return targets


def ask(control: int, number: str, table: bool = False) -> list[Target]:
    """A table is printed from memory. A status may wait for I/O, depending on the target."""
    for size in _SIZES:
        buffer = bytearray(request(number, table, size))
        fcntl.ioctl(control, TABLE_STATUS, buffer)
        if (targets := parse_reply(bytes(buffer))) is not None:
            return targets
    return [Target("oversized", [])]


class Control:
    """The control device. If it cannot be used, `problem` says why, and it answers nothing."""

    def __init__(self, path: str) -> None:
        self.path, self.problem, self.fix = path, "", ""
        self._fd: int | None = None

    def open(self) -> None:
        try:
            if self._fd is None:
                self._fd, self.problem, self.fix = open_file(self.path), "", ""
        except OSError as error:
            self._refused(error)

    def _refused(self, error: OSError) -> None:
        self.problem = f"device-mapper's control device: {error.strerror}"
        self.fix = RUN_AS_ROOT if isinstance(error, PermissionError) else ""

    def ask(self, number: str | None, table: bool = False) -> list[Target]:
        if self._fd is None or number is None or self.problem:
            return []
        try:
            return ask(self._fd, number, table)
        except OSError as error:  # Any other means that the device has just been removed.
            if error.errno in (errno.EACCES, errno.EPERM, errno.ENOTTY):
                self._refused(error)
            return []

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
