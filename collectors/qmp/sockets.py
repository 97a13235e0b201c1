"""Finds a VM's QMP socket, and tells whether it is free without connecting to it.

A socket serves one client. A second gets no greeting, and keeps one of two backlog slots even
after it has left.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from vmtop.collectors.guests import fds
from vmtop.collectors.guests.guest import Guest
from vmtop.collectors.hostfs import read_bytes, read_link

_LISTENING = 0x10000


@dataclass
class SocketTable:
    """/proc/net/unix. An accepted or waiting connection has the name of its listener."""

    listeners: dict[int, str] = field(default_factory=dict)
    clients: dict[str, list[int]] = field(default_factory=dict)  # Inode 0: not yet accepted.

    def names_of(self, guest: Guest) -> set[str]:
        """The sockets on which the VM listens."""
        return {self.listeners[i] for i in fds.socket_inodes(guest.fds) if i in self.listeners}

    def is_busy(self, guest: Guest, name: str) -> bool:
        clients = self.clients.get(name)
        if not clients:
            return False
        # VMs in different directories or containers may use one name.
        return 0 in clients or bool(fds.socket_inodes(fds.read_fds(guest.directory)) & {*clients})


def read_table(process_dir: str) -> SocketTable:
    table = SocketTable()
    for line in read_bytes(f"{process_dir}/net/unix").split(b"\n")[1:]:
        parts = line.split(None, 7)
        if len(parts) == 8:
            with contextlib.suppress(ValueError):
                inode, name = int(parts[6]), os.fsdecode(parts[7])
                if int(parts[3], 16) & _LISTENING:
                    table.listeners[inode] = name
                else:
                    table.clients.setdefault(name, []).append(inode)
    return table


def places(guest: Guest, name: str) -> Iterator[str]:
    """Where the socket that QEMU bound as `name` may be, seen from here."""
    if os.path.isabs(name):
        yield f"{guest.directory}/root{name}"
        return
    yield f"{guest.directory}/cwd/{name}"
    if read_link(f"{guest.directory}/cwd") == "/":  # -daemonize has left the directory.
        with contextlib.suppress(OSError):
            for variable in read_bytes(f"{guest.directory}/environ").split(b"\0"):
                if variable.startswith(b"PWD=/"):
                    yield f"{guest.directory}/root{os.fsdecode(variable[4:])}/{name}"


def is_named(guest: Guest, name: str, path: str) -> bool:
    """Whether the user's `path` is the socket that this VM bound as `name`."""
    for place in places(guest, name):
        with contextlib.suppress(OSError):
            if os.path.samefile(place, path):
                return True
    return False


@contextlib.contextmanager
def reach(guest: Guest, name: str, root: str) -> Iterator[str]:
    """Yield a path short enough for connect(), however long the real one is."""
    candidates = [*places(guest, name), *([root + name] if os.path.isabs(name) else [])]
    for place in candidates:
        with contextlib.suppress(FileNotFoundError):
            fd = os.open(place, os.O_PATH | os.O_CLOEXEC | os.O_NOFOLLOW)
            break
    else:
        raise FileNotFoundError(name)
    try:
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)
