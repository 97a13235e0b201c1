"""Creates output files: with mode 0600, and replacing an existing file only with `force`."""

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
    """The fd behind a name such as /dev/stdout, which is a link that --force must not replace."""
    match = _DESCRIPTOR.fullmatch(path)
    return int(match[1]) if match else _STANDARD.get(path)


def _replaceable(path: str) -> bool:
    return os.path.isfile(path) or (os.path.islink(path) and not os.path.exists(path))


def _exists_error(path: str) -> VmtopError:
    if _replaceable(path):
        return VmtopError(f"{path} exists; name another file, or add --force")
    return VmtopError(f"{path} exists, and is not a file")


def create(path: str, force: bool = False) -> int:
    """Create a file under its final name, so that it can be read while it grows."""
    if _is_stream(path):
        return os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NOCTTY)
    if force and _replaceable(path):
        os.unlink(path)
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    except FileExistsError as error:
        raise _exists_error(path) from error


def _open_unnamed(directory: str) -> int | None:
    """Open an O_TMPFILE, which vanishes even after SIGKILL. NFS and non-Linux systems lack it."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(directory, os.O_WRONLY | os.O_TMPFILE, 0o600)
    return None


def _rename_new(temporary: str, path: str) -> None:
    """Unlike a rename, a link fails if another program has made `path` meanwhile."""
    try:
        os.link(temporary, path)
    except OSError as error:
        if os.path.lexists(path):
            raise _exists_error(path) from error
        os.rename(temporary, path)  # This filesystem has no hard links.


@contextlib.contextmanager
def _write_then_rename(path: str, force: bool) -> Iterator[IO[bytes]]:
    if os.path.lexists(path) and not (force and _replaceable(path)):
        raise _exists_error(path)
    directory, name = os.path.split(path)
    if not name:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    temporary = os.path.join(directory, f".vmtop-{os.urandom(6).hex()}.partial")
    try:
        unnamed = _open_unnamed(directory or ".")
        with open(create(temporary) if unnamed is None else unnamed, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed is not None:  # Python follows the link only if it is given a descriptor.
                os.link(f"/proc/self/fd/{unnamed}", temporary, src_dir_fd=unnamed)
        (os.replace if force else _rename_new)(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


@contextlib.contextmanager
def whole_file(path: str, force: bool) -> Iterator[IO[bytes]]:
    """Write a file atomically: an existing file is untouched until the new one is complete."""
    try:
        if (fd := descriptor_of(path)) is not None or _is_stream(path):
            with open(create(path) if fd is None else os.dup(fd), "wb") as file:
                yield file
        else:
            with _write_then_rename(path, force) as file:
                yield file
    except OSError as error:
        raise VmtopError(f"cannot write {path}: {error.strerror}") from error
