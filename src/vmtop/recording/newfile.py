"""Every file that vmtop makes is private, and replaces another only when told to."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import IO

from vmtop.errors import VmtopError

_STANDARD = {"/dev/stdin": 0, "-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/([0-9]{1,9})")


def _is_stream(path: str) -> bool:
    """Writing to a pipe or to a device such as /dev/null replaces nothing."""
    with contextlib.suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False


def descriptor_of(path: str) -> int | None:
    """Names such as /dev/stdout are links, which --force must not replace."""
    match = _DESCRIPTOR.fullmatch(path)
    return int(match[1]) if match else _STANDARD.get(path)


def _replaceable(path: str) -> bool:
    return os.path.isfile(path) or (os.path.islink(path) and not os.path.exists(path))


def _exists(path: str) -> VmtopError:
    if _replaceable(path):
        return VmtopError(f"{path} exists; name another file, or add --force")
    return VmtopError(f"{path} exists, and is not a file")


def create(path: str, force: bool = False) -> int:
    """For a file that is read while it grows."""
    if _is_stream(path):
        return os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NOCTTY)
    if force and _replaceable(path):
        os.unlink(path)
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except FileExistsError as error:
        raise _exists(path) from error


def _open_unnamed(directory: str) -> int | None:
    """Such a file vanishes even after SIGKILL. NFS and systems other than Linux have none."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(directory, os.O_WRONLY | os.O_TMPFILE, 0o600)
    return None


def _rename_new(draft: str, path: str) -> None:
    """Unlike a rename, a link fails if another program has made `path` meanwhile."""
    try:
        os.link(draft, path)
    except OSError as error:
        if os.path.lexists(path):
            raise _exists(path) from error
        os.rename(draft, path)  # This filesystem has no links.


@contextlib.contextmanager
def _drafted(path: str, force: bool) -> Iterator[IO[bytes]]:
    if os.path.lexists(path) and not (force and _replaceable(path)):
        raise _exists(path)
    directory, name = os.path.split(path)
    if not name:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    draft = os.path.join(directory, f".vmtop-{os.urandom(6).hex()}.partial")
    try:
        unnamed = _open_unnamed(directory or ".")
        with open(create(draft) if unnamed is None else unnamed, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed is not None:  # Python follows the link only if it is given a descriptor.
                os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)
        (os.replace if force else _rename_new)(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


@contextlib.contextmanager
def whole_file(path: str, force: bool) -> Iterator[IO[bytes]]:
    """The file gets its name only once it is complete. Until then, an old one is as it was."""
    try:
        if (fd := descriptor_of(path)) is not None or _is_stream(path):
            with open(create(path) if fd is None else os.dup(fd), "wb") as file:
                yield file
        else:
            with _drafted(path, force) as file:
                yield file
    except OSError as error:
        raise VmtopError(f"cannot write {path}: {error.strerror}") from error
