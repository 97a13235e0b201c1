"""A flight recorder's directory, kept inside its budget."""

import calendar
import contextlib
import fcntl
import os
import re
import time
from collections import deque

import msgspec

from vmtop.errors import VmtopError
from vmtop.recording.format import SUFFIX
from vmtop.recording.newfile import create

_STAMP = "%Y%m%dT%H%M%S"
_OURS = re.compile(rf"flight-(\d{{8}}T\d{{6}})\.(\d{{3}})Z{re.escape(SUFFIX)}")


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


class _File(msgspec.Struct):
    path: str
    began_s: float
    size_bytes: int = 0


class Shelf:
    """Only files with the names that it gives are counted or deleted."""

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
        for name in sorted(os.listdir(directory)):
            if match := _OURS.fullmatch(name):
                path = os.path.join(directory, name)
                with contextlib.suppress(OSError, ValueError):
                    began_s = (
                        calendar.timegm(time.strptime(match[1], _STAMP)) + int(match[2]) / 1000
                    )
                    self._files.append(_File(path, began_s, os.path.getsize(path)))

    def new_file(self) -> int:
        now_ms = time.time_ns() // 10**6
        while True:
            stamp = time.strftime(_STAMP, time.gmtime(now_ms // 1000))
            path = os.path.join(self._directory, f"flight-{stamp}.{now_ms % 1000:03}Z{SUFFIX}")
            if not os.path.lexists(path):
                break
            now_ms += 1
        self._files.append(_File(path, now_ms / 1000))
        self.make_room(0)
        return create(path)

    def make_room(self, size_bytes: int) -> None:
        """Before a write to the newest file, which is never deleted."""
        self._files[-1].size_bytes += size_bytes
        while len(self._files) > 1 and self._over_budget():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._files.popleft().path)

    def _over_budget(self) -> bool:
        keep, files = self._keep, self._files
        return bool(
            (keep.files and len(files) > keep.files)
            or (keep.age_s and time.time() - files[0].began_s > keep.age_s)
            or (keep.size_bytes and sum(file.size_bytes for file in files) > keep.size_bytes)
        )
