"""Finds a VM's QMP socket, and checks whether it is free without connecting to it.

A socket serves one client. A second client gets no greeting, and occupies one of the two backlog
slots even after it has disconnected.
"""

import contextlib
import functools
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyroute2.netlink import NETLINK_SOCK_DIAG, NLM_F_REQUEST, diag

from vmtop.collectors.system.hostfs import read_bytes, read_link, read_text
from vmtop.collectors.vms import fds
from vmtop.collectors.vms.guest import Guest

_LISTENING = 0x10000
_ALL = 0xFFFFFFFF
_NO_COOKIE = 2**64 - 1


@dataclass
class SocketTable:
    """/proc/net/unix. An accepted or waiting connection has the name of its listener."""

    listeners: dict[int, str] = field(default_factory=dict)
    clients: dict[str, list[int]] = field(default_factory=dict)  # Inode 0: not yet accepted.

    def names_of(self, guest: Guest) -> dict[str, int]:
        """The sockets on which the VM listens, with their inodes."""
        return {self.listeners[i]: i for i in fds.socket_inodes(guest.fds) if i in self.listeners}

    def is_busy(self, guest: Guest, name: str) -> bool:
        clients = self.clients.get(name)
        if not clients:
            return False
        # VMs in different directories or containers may use one name.
        return 0 in clients or bool(fds.socket_inodes(fds.read_fds(guest.directory)) & {*clients})


def read_table(process_dir: str) -> SocketTable:
    table = SocketTable()
    lines = read_bytes(f"{process_dir}/net/unix").split(b"\n")[1:]
    for inode, name, listens in filter(None, map(_parse_line, lines)):
        if listens:
            table.listeners[inode] = name
        else:
            table.clients.setdefault(name, []).append(inode)
    return table


@functools.lru_cache(maxsize=8192)
def _parse_line(line: bytes) -> tuple[int, str, bool] | None:
    """The inode and the name of a socket that has one, and whether it listens."""
    try:
        _, _, _, flags, _, _, inode, name = line.split(None, 7)
        return int(inode), os.fsdecode(name), bool(int(flags, 16) & _LISTENING)
    except ValueError:
        return None


def candidate_paths(guest: Guest, name: str) -> Iterator[str]:
    """Yields the paths at which the agent may find the socket that QEMU bound as `name`."""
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
    for candidate in candidate_paths(guest, name):
        with contextlib.suppress(OSError):
            if os.path.samefile(candidate, path):
                return True
    return False


class ForeignSocket(Exception):
    """The path leads to a socket other than the one on which the VM listens."""


def _bound_file(listener: int) -> tuple[int, int] | None:
    """Returns the device and low 32 inode bits of a socket's file, in our own netns only."""
    request = diag.unix_diag_req()
    request["sdiag_family"], request["udiag_ino"] = socket.AF_UNIX, listener
    request["udiag_states"], request["udiag_cookie"] = _ALL, _NO_COOKIE
    request["udiag_show"] = diag.UDIAG_SHOW_VFS
    request["header"].update(type=diag.SOCK_DIAG_BY_FAMILY, flags=NLM_F_REQUEST)
    request.encode()
    # A DiagSocket would start an event loop for each VM.
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as channel,
    ):
        channel.send(request.data)
        for reply in diag.MarshalDiag().parse(channel.recv(4096)):
            if file := reply.get_attr("UNIX_DIAG_VFS"):
                device = file["udiag_vfs_dev"]
                return os.makedev(device >> 20, device & 0xFFFFF), file["udiag_vfs_ino"]
    return None


@functools.lru_cache(maxsize=4096)
def _is_bound_to(vm_key: str, listener: int, device: int, inode: int) -> bool | None:
    """None if the kernel does not report the bound file, or its filesystem has device numbers of
    its own. A listener keeps its file for life, and `vm_key` guards against a reused number."""
    bound = _bound_file(listener)
    if bound and (bound[1] != inode & _ALL or bound[0] == device):
        return bound[1] == inode & _ALL
    return None


def _belongs_to_vm(guest: Guest, file: os.stat_result, listener: int) -> bool:
    """The VM's user can point the path anywhere, and root may connect to anything. If the kernel
    cannot confirm the file, it must be owned by that user."""
    if (is_bound := _is_bound_to(guest.key, listener, file.st_dev, file.st_ino)) is not None:
        return is_bound
    return f"\nUid:\t{file.st_uid}\t" in (read_text(f"{guest.directory}/status") or "")


def connect(guest: Guest, name: str, listener: int, root: str) -> socket.socket:
    """Blocks if the socket is on a filesystem that hangs."""
    candidates = [*candidate_paths(guest, name), *([root + name] if os.path.isabs(name) else [])]
    for candidate in candidates:
        with contextlib.suppress(FileNotFoundError):
            fd = os.open(candidate, os.O_PATH | os.O_CLOEXEC | os.O_NOFOLLOW)
            break
    else:
        raise FileNotFoundError(name)
    with contextlib.ExitStack() as undo:
        undo.callback(os.close, fd)
        if not _belongs_to_vm(guest, os.fstat(fd), listener):
            raise ForeignSocket
        with socket.socket(socket.AF_UNIX) as endpoint:
            endpoint.setblocking(False)
            # Connects to the file that was checked, by a path that fits in sun_path.
            endpoint.connect(f"/proc/self/fd/{fd}")
            return endpoint.dup()
