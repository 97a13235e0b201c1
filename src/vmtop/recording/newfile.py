"""Every file that vmtop makes is private, and replaces another only when told to."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import IO

from vmtop.errors import VmtopError


def _is_stream(path: str) -> bool:
    """Writing to a pipe or to a device such as /dev/null replaces nothing."""
    with contextlib.suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False


def _replaceable(path: str) -> bool:
    return os.path.isfile(path) or (os.path.islink(path) and not os.path.exists(path))


def create(path: str, force: bool = False) -> int:
    if _is_stream(path):
        return os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NOCTTY)
    if force and _replaceable(path):
        os.unlink(path)
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except FileExistsError as error:
        if _replaceable(path):
            raise VmtopError(f"{path} exists; name another file, or add --force") from error
        raise VmtopError(f"{path} exists, and is not a file") from error


@contextlib.contextmanager
def whole_file(path: str, force: bool) -> Iterator[IO[bytes]]:
    """If the writing fails, no part of the new file is left, and an old one is as it was."""
    draft = None
    try:
        if force and _replaceable(path):
            fd, draft = tempfile.mkstemp(dir=os.path.dirname(path) or ".", prefix=".vmtop-")
        else:
            fd = create(path)
            draft = path if os.path.isfile(fd) else None
        with open(fd, "wb") as file:
            yield file
        if draft:
            os.replace(draft, path)
            draft = None
    except OSError as error:
        raise VmtopError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft:
            os.unlink(draft)
