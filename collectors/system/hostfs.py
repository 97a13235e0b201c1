"""The host's files, under / or under the directory given with --root."""

import errno
import os
import re

from vmtop.collectors.base import Unavailable
from vmtop.sample.core import ERROR


class OutOfFiles(Unavailable):
    """Not an OSError, which callers take to mean that a process or a file is gone."""

    def __init__(self) -> None:
        super().__init__(ERROR, "vmtop may open no more files", "raise ulimit -n")


def _check_limit(error: OSError) -> None:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        raise OutOfFiles from error


class HostFs:
    def __init__(self, root: str = "/") -> None:
        self.root = os.path.realpath(root).rstrip("/")
        self.proc = f"{self.root}/proc"
        self.sys = f"{self.root}/sys"
        self.run = f"{self.root}/run"
        # Under another root, "self" would be our container rather than the host.
        own = self.proc + ("/1" if self.root else "/self")
        self.own = own if os.path.exists(f"{own}/net") else self.proc
        # A copy of /proc may have the mount table in any of these.
        places = (own, f"{self.proc}/self", self.proc) if self.root else (own,)
        self.mounts = next((p for p in places if os.path.exists(f"{p}/mountinfo")), self.own)
        self.netns = read_link(f"{own}/ns/net")
        # System calls can replace files only in namespaces that we share with the host.
        self.shares_pids = read_link(f"{self.proc}/self") == str(os.getpid())
        self.shares_network = not self.root or self.netns == read_link("/proc/self/ns/net")


def open_file(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    except OSError as error:
        _check_limit(error)
        raise
    except ValueError as error:  # No file has a NUL in its name.
        raise FileNotFoundError(path) from error


def read_bytes(path: str) -> bytes:
    fd = open_file(path)
    try:
        chunks = []
        while chunk := os.read(fd, 1 << 16):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(fd)


def as_text(raw: bytes | str) -> str:
    """Decodes a name. Linux allows any bytes, so those that are not UTF-8 are escaped."""
    return os.fsencode(raw).decode(errors="backslashreplace")


def read_text(path: str) -> str | None:
    try:
        return as_text(read_bytes(path)).strip()
    except OSError:
        return None


def to_number(text: str | None) -> int | None:
    """Decimal or 0x. None for anything else, or for more than a sample can hold."""
    if not text or not re.fullmatch(r"[0-9]{1,20}|0x[0-9a-f]{1,16}", text):
        return None
    number = int(text, 16 if text.startswith("0x") else 10)
    return number if number < 2**64 else None


def read_number(path: str) -> int | None:
    """The file's first word."""
    return to_number((read_text(path) or "").partition(" ")[0])


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def list_dir(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError as error:
        _check_limit(error)
        return []
    except ValueError:
        return []


def cpu_list(text: str) -> list[int]:
    """Parses a list of CPUs such as 0-3,8."""
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]
