"""The process that writes a recording for the viewer. Its arguments are JSON settings and a path.

A write to a hung disk cannot be interrupted, and a thread that is stuck in one would keep vmtop
from exiting. Each message is a flag, a 32-bit length and data. Each reply is a line: empty, or the
error with which the process exits. The first reports whether the target could be opened.
"""

import os
import signal
import struct
import sys
import time
from collections.abc import Iterator
from typing import IO

import msgspec

from vmtop.errors import VmtopError
from vmtop.recording.newfile import create, whole_file
from vmtop.recording.rotation import Keep, Rotation
from vmtop.writing import write_all

MESSAGE = struct.Struct("<?I")  # The flag begins a new file of a flight recorder.
SYNC_EVERY_S = 5  # The most that a host crash loses. Filesystems commit this often anyway.


class Target(msgspec.Struct, frozen=True):
    path: str
    force: bool = False
    keep: Keep | None = None  # Set for a flight recorder, whose path is a directory.
    whole: bool = False  # The file is one message, and is written atomically.


def _receive(messages: IO[bytes]) -> Iterator[tuple[bool, bytes]]:
    while len(head := messages.read(MESSAGE.size)) == MESSAGE.size:
        new_file, size = MESSAGE.unpack(head)
        if len(data := messages.read(size)) < size:
            return
        yield new_file, data


def _serve_whole(target: Target, messages: IO[bytes]) -> None:
    _reply("")
    for _, data in _receive(messages):
        with whole_file(target.path, target.force) as file:
            file.write(data)
        _reply("")


def _serve(target: Target, messages: IO[bytes]) -> None:
    rotation = Rotation(target.path, target.keep) if target.keep else None
    fd = -1 if rotation else create(target.path, target.force)
    synced_s = time.monotonic()
    _reply("")
    for new_file, data in _receive(messages):
        if rotation:
            if new_file:
                _close(fd)
                fd = rotation.new_file()
            rotation.make_room(len(data))
        write_all(fd, data)
        if time.monotonic() - synced_s > SYNC_EVERY_S:
            _sync(fd)
            synced_s = time.monotonic()
        _reply("")
    _close(fd)


def _sync(fd: int) -> None:
    if os.path.isfile(fd):
        os.fsync(fd)


def _close(fd: int) -> None:
    if fd >= 0:
        _sync(fd)
        os.close(fd)


def _reply(error: str) -> None:
    try:
        os.write(1, os.fsencode(error).replace(b"\n", b"\\n") + b"\n")
    except BrokenPipeError:  # The viewer was killed. What it sent is still to be written.
        return


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Exit only on EOF.
        signal.signal(number, signal.SIG_IGN)
    target = msgspec.structs.replace(
        msgspec.json.decode(sys.argv[1], type=Target), path=sys.argv[2]
    )
    try:
        (_serve_whole if target.whole else _serve)(target, sys.stdin.buffer)
    except VmtopError as error:
        _reply(str(error))
    except OSError as error:
        _reply(f"cannot write {target.path}: {error.strerror}")


if __name__ == "__main__":
    main()
