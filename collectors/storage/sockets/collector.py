"""Finds the connections of each QEMU's network disks among the sockets of its namespace."""

import functools
import time
from collections.abc import Mapping, Sequence

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.storage.sockets import tcp_tables
from vmtop.collectors.storage.sockets.peers import Connections, PeerTotals
from vmtop.collectors.storage.sockets.tcp_tables import LISTEN, TcpSocket
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.fds import read_fds, socket_inodes
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.formatting import name_some
from vmtop.sample.core import MISSING, PARTIAL, UNUSED
from vmtop.sample.sockets import SOCKETS, Sockets, role_of, uses_tcp
from vmtop.sample.vms import VMS, Remote

CPU_SHARE = 0.02  # With many sockets, readings are spaced out to stay within this.
MAX_PAUSE_S = 5.0  # The model holds a rate for only twice as long.
SEARCH_S = 0.05  # For each reading, the time to look for the owners of new sockets.


@functools.lru_cache(maxsize=1 << 16)
def _is_storage_port(kinds: frozenset[Remote], port: int) -> bool:
    return any(role_of(remote, port) for remote in kinds)


class _Client:
    """A VM with network disks, and the sockets that it is known to hold."""

    def __init__(self, guest: Guest, remotes: Sequence[Remote]) -> None:
        self.guest, self.remotes = guest, remotes
        self.kinds = frozenset(Remote(remote.protocol, remote.servers) for remote in remotes)
        self.inodes = socket_inodes(guest.fds)
        self.is_outdated = True  # Whether it may have opened a socket since `inodes` was read.
        self.read_s = 0.0

    def read_inodes(self) -> None:
        self.inodes, self.is_outdated = socket_inodes(read_fds(self.guest.directory)), False
        self.read_s = time.monotonic()

    def connections(self, table: Mapping[int, TcpSocket]) -> Connections:
        """Leaves out what it has accepted: displays, monitors and an incoming migration."""
        own = {inode: table[inode] for inode in self.inodes if inode in table}
        listening = {tcp.local_port for tcp in own.values() if tcp.state == LISTEN}
        ports = {tcp.port for tcp in own.values()}
        wanted = {port for port in ports if _is_storage_port(self.kinds, port)}
        return {i: t for i, t in own.items() if t.port in wanted and t.local_port not in listening}


class SocketsCollector(BlockingCollector[Sockets]):
    source = SOCKETS
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._clients: dict[str, _Client] = {}
        self._changes, self._totals = Changes(guests, guests.qmp, guests.libvirt), PeerTotals()
        self._seen: set[int] = set()
        self._last: Result[Sockets] | None = None
        self._due_s = 0.0

    def read(self) -> Result[Sockets]:
        began_s, began_cpu_s = time.monotonic(), time.thread_time()
        if self._last and began_s < self._due_s:
            return self._last
        self._last = None
        self._update_clients()
        if not self._clients:
            raise Unavailable(UNUSED, "no QEMU reaches a disk over TCP")
        self._last = self._read_sockets()
        self._due_s = began_s + min((time.thread_time() - began_cpu_s) / CPU_SHARE, MAX_PAUSE_S)
        return self._last

    def _update_clients(self) -> None:
        guests = self._changes.take(time.monotonic())
        clients = {} if self._changes.has_all(guests) else dict(self._clients)
        for guest in guests:
            found = self._guests.monitor(guest).remotes
            if found is None:
                found = tuple(drive.remote for drive in guest.vm.drives.values() if drive.remote)
            if remotes := [remote for remote in found if uses_tcp(remote)]:
                known = self._clients.get(guest.key)
                is_same = known and known.guest is guest and known.remotes == remotes
                clients[guest.key] = known if known and is_same else _Client(guest, remotes)
            else:
                clients.pop(guest.key, None)
        self._clients = clients

    def _read_sockets(self) -> Result[Sockets]:
        by_namespace: dict[str, list[_Client]] = {}
        unread, coarse, is_denied = list[str](), list[str](), False
        for client in self._clients.values():
            if client.guest.fds is None:
                unread, is_denied = [*unread, client.guest.label], True
            else:
                by_namespace.setdefault(client.guest.vm.netns, []).append(client)
        vms: dict[str, tuple[str, Connections]] = {}
        seen, deadline_s = set[int](), time.monotonic() + SEARCH_S
        for namespace, clients in by_namespace.items():
            labels = [client.guest.label for client in clients]
            try:
                table, is_complete = self._table(namespace, clients)
            except OSError:
                unread += labels
                continue
            coarse += [] if is_complete else labels
            self._find_owners(table, clients, deadline_s)
            seen.update(table)
            vms |= {c.guest.key: (namespace, c.connections(table)) for c in clients}
        self._seen = seen
        fix = RUN_AS_ROOT if is_denied else ""
        if not vms:
            raise Unavailable(MISSING, f"cannot read the TCP sockets of {name_some(unread)}", fix)
        sockets = self._totals.update(vms, time.monotonic_ns() // 10**6)
        if unread:
            detail = f"cannot read the TCP sockets of {name_some(unread)}"
            return Result(sockets, PARTIAL, detail, fix)
        if coarse:
            detail = f"no sock_diag, so no round trips or retransmits, for {name_some(coarse)}"
            return Result(sockets, PARTIAL, detail, "run as root on the host, with tcp_diag")
        return Result(sockets, detail=f"peers: {len(sockets.peers)}")

    def _table(self, namespace: str, clients: list[_Client]) -> tuple[dict[int, TcpSocket], bool]:
        """The namespace's sockets, and whether they come from sock_diag."""
        directory = clients[-1].guest.directory
        is_ours = self._fs.shares_network and not namespace
        try:
            return tcp_tables.dump(None if is_ours else f"{directory}/ns/net"), True
        except OSError:
            return tcp_tables.read_proc(directory), False

    def _find_owners(
        self, table: Mapping[int, TcpSocket], clients: list[_Client], deadline_s: float
    ) -> None:
        """Discovery reads a VM's fds only every 10 s, and librbd connects to OSDs on demand."""
        kinds = frozenset().union(*(client.kinds for client in clients))
        new = {i for i in table.keys() - self._seen if _is_storage_port(kinds, table[i].port)}
        if new.difference(*(client.inodes for client in clients)):
            for client in clients:
                client.is_outdated = True
        for client in sorted((c for c in clients if c.is_outdated), key=lambda c: c.read_s):
            if time.monotonic() < deadline_s:
                client.read_inodes()
