"""Rotates a flight recorder's files, and deletes old ones to stay within its limits."""

import contextlib
import fcntl
import os
import re
import time
from collections import deque
from datetime import datetime

import msgspec

from vmtop.errors import VmtopError
from vmtop.recording.format import SUFFIX
from vmtop.recording.newfile import create

_STAMP = "%Y%m%dT%H%M%S"
_FILE_NAME = re.compile(rf"flight-(\d{{8}}T\d{{6}}\.\d{{3}}Z){re.escape(SUFFIX)}")


class Keep(msgspec.Struct, frozen=True):
    size_bytes: int | None = None
    age_s: float | None = None
    files: int | None = None


class Rotate(msgspec.Struct, frozen=True):
    size_bytes: int | None = None
    age_s: float | None = None


def fit_rotation(rotate: Rotate, keep: Keep) -> Rotate:
    """Files are deleted whole, so each must be a small part of the budget."""
    return Rotate(
        rotate.size_bytes or (keep.size_bytes and keep.size_bytes // 8 + 1),
        rotate.age_s or (keep.age_s and keep.age_s / 8),
    )


def began_ms(name: str) -> int | None:
    """The time in the name of a flight recorder's file."""
    with contextlib.suppress(ValueError):
        if match := _FILE_NAME.fullmatch(name):
            return round(datetime.fromisoformat(match[1]).timestamp() * 1000)
    return None


class _File(msgspec.Struct):
    path: str
    began_s: float  # On the monotonic clock, so that a step of the wall clock deletes nothing.
    size_bytes: int = 0


class Rotation:
    """Counts and deletes only files whose names match the flight recorder's pattern."""

    def __init__(self, directory: str, keep: Keep) -> None:
        self._directory, self._keep = directory, keep
        try:
            os.makedirs(directory, 0o700, exist_ok=True)
            fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileExistsError as error:
            raise VmtopError(f"{directory} is a file, and rotation needs a directory") from error
        except BlockingIOError as error:
            raise VmtopError(f"another vmtop already records into {directory}") from error
        self._files: deque[_File] = deque()
        self._named_ms = 0
        for name in sorted(os.listdir(directory)):
            if (named_ms := began_ms(name)) is not None:
                path, self._named_ms = os.path.join(directory, name), named_ms
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    age_s = max(time.time() - min(named_ms / 1000, status.st_mtime), 0)
                    self._files.append(_File(path, time.monotonic() - age_s, status.st_size))

    def new_file(self) -> int:
        """Create the next file. Names sort in order of creation even if the clock is set back."""
        while True:
            named_ms = self._named_ms = max(time.time_ns() // 10**6, self._named_ms + 1)
            stamp = time.strftime(_STAMP, time.gmtime(named_ms // 1000))
            path = os.path.join(self._directory, f"flight-{stamp}.{named_ms % 1000:03}Z{SUFFIX}")
            if not os.path.lexists(path):
                break
        self._files.append(_File(path, time.monotonic()))
        self.make_room(0)
        return create(path)

    def make_room(self, size_bytes: int) -> None:
        """Delete old files before a write to the newest one, which is never deleted."""
        self._files[-1].size_bytes += size_bytes
        while len(self._files) > 1 and self._over_budget():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._files.popleft().path)

    def _over_budget(self) -> bool:
        keep, files = self._keep, self._files
        return bool(
            (keep.files and len(files) > keep.files)
            or (keep.age_s and time.monotonic() - files[0].began_s > keep.age_s)
            or (keep.size_bytes and sum(file.size_bytes for file in files) > keep.size_bytes)
        )
