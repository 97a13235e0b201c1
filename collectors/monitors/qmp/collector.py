"""Run state, disk counters and exits of VMs that have a free QMP socket."""

import asyncio
import contextlib
import dataclasses
import random
import socket
import time
from collections.abc import Sequence

from vmtop.collectors.base import RUN_AS_ROOT, Result, Unavailable, in_thread
from vmtop.collectors.monitors.collector import MonitorCollector
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.monitors.qmp import client, replies, sockets
from vmtop.collectors.monitors.qmp.queries import QmpQueries
from vmtop.collectors.system.blocking_calls import in_shared_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.open_files import is_out_of_files
from vmtop.formatting import name_some
from vmtop.sample.core import DENIED, ERROR, MISSING, OK, PARTIAL, STALE, UNUSED
from vmtop.sample.exits import EXIT_COUNTERS
from vmtop.sample.monitor import NO_CLIENT, QMP, Monitors

DEADLINE_S = 2.0
EXITS_DEADLINE_S = 0.5
TABLE_TTL_NS = 30_000_000
BUSY_TRIES = 4
ADD_SOCKET = "start QEMU with -qmp unix:/run/NAME.qmp,server,nowait, or name one with --qmp"


def _takes_a_socket(guest: Guest) -> bool:
    """libvirt taints a domain that is given another monitor, and other VMMs have no QMP."""
    return not guest.config.libvirt and guest.vm.manager not in ("firecracker", "cloud-hypervisor")


class QmpCollector(MonitorCollector):
    source = QMP

    def __init__(
        self,
        fs: HostFs,
        guests: Guests,
        named_sockets: Sequence[str],
        blocking_queries: bool = False,
    ) -> None:
        super().__init__(
            fs, guests, guests.qmp.claim(), blocking_queries, concurrency=8, slot_timeout_s=0.1
        )
        self._named: dict[str, tuple[str, str] | None] = dict.fromkeys(named_sockets)
        self._queries: dict[str, QmpQueries] = {}
        self._tables: dict[str, tuple[int, sockets.SocketTable]] = {}
        self._listed: Sequence[Guest] = ()
        self._reachable: list[Guest] = []
        self._gaps: list[str] = []
        self._fix = ""

    async def collect(self) -> Result[Monitors]:
        guests = self._guests.all
        self._tables = {}
        if self._named:
            await in_thread(lambda: self._match_named(guests))
        if self._named or guests is not self._listed:
            self._update_reachable(guests)
        result = await self.poll(reachable := self._reachable)
        gaps = self._gaps
        if not reachable and not gaps:
            raise Unavailable(UNUSED, "no VM needs it")
        if not reachable:
            raise Unavailable(MISSING, "; ".join(gaps), self._fix)
        if not gaps:
            return result
        if result.status == OK:
            return Result(result.data, PARTIAL, "; ".join(gaps), self._fix)
        return dataclasses.replace(result, detail="; ".join([result.detail, *gaps]))

    def _update_reachable(self, guests: Sequence[Guest]) -> None:
        self._listed, self._reachable = guests, list(filter(self._sockets_of, guests))
        self._queries = {
            guest.key: self._queries.get(guest.key)
            or QmpQueries(self._guests, self._blocking_queries)
            for guest in self._reachable
        }
        self._gaps = [f"no VM listens on {path}" for path, vm in self._named.items() if not vm]
        by_reason: dict[str, list[str]] = {}
        lacking = [g for g in guests if g.key not in self._queries and not g.uses_host_libvirt()]
        for guest in lacking:
            by_reason.setdefault(guest.vm.no_monitor or "no QMP socket", []).append(guest.label)
        is_fixable = bool(self._gaps) or any(_takes_a_socket(guest) for guest in lacking)
        self._fix = ADD_SOCKET if is_fixable else ""
        self._gaps += [f"{name_some(names)}: {reason}" for reason, names in by_reason.items()]

    def _match_named(self, guests: Sequence[Guest]) -> None:
        keys = {guest.key for guest in guests}
        for path, owner in self._named.items():
            if owner is None or owner[0] not in keys:
                owners = (
                    (guest.key, name)
                    for guest in guests
                    if not guest.config.libvirt
                    for name in self._table(guest).names_of(guest)
                    if sockets.is_named(guest, name, path)
                )
                self._named[path] = next(owners, None)

    def _sockets_of(self, guest: Guest) -> list[str]:
        named = [owner[1] for owner in self._named.values() if owner and owner[0] == guest.key]
        if named or guest.config.libvirt:
            return named
        return [socket.path for socket in guest.config.qmp_sockets]

    def _table(self, guest: Guest) -> sockets.SocketTable:
        now_ns, cached = time.monotonic_ns(), self._tables.get(guest.vm.netns)
        if cached is None or now_ns - cached[0] > TABLE_TTL_NS:
            cached = self._tables[guest.vm.netns] = now_ns, sockets.read_table(guest.directory)
        return cached[1]

    async def _free_socket(self, guest: Guest) -> tuple[str, int]:
        if guest.fds is None:
            raise Unavailable(DENIED, "another user's socket", RUN_AS_ROOT)
        if guest.config.waits_for_client and not self._guests.has_started(guest):
            raise Unavailable(MISSING, "QEMU may still wait for its first client")
        listening, foreign = self._table(guest).names_of(guest), self._queries[guest.key].foreign
        names = [n for n in self._sockets_of(guest) if n in listening and n not in foreign]
        if not names:
            raise Unavailable(MISSING, "its QMP socket is gone", ADD_SOCKET)
        # Other clients, such as a second vmtop, usually disconnect after a few milliseconds.
        for tries_left in reversed(range(BUSY_TRIES)):
            table = self._table(guest)
            for name in names:
                if not table.is_busy(guest, name):
                    return name, listening[name]
            if tries_left:
                await asyncio.sleep(TABLE_TTL_NS / 1e9 * random.uniform(1, 2))
        if all(0 in table.clients[name] for name in names):
            raise Unavailable(STALE, NO_CLIENT)
        raise Unavailable(STALE, "another client holds the socket", ADD_SOCKET)

    async def query(self, guest: Guest, request: PollRequest) -> PollResult:
        name, listener = await self._free_socket(guest)
        try:
            endpoint = await in_shared_thread(lambda: self._connect(guest, name, listener))
            with client.Session(endpoint) as session:
                if self._is_foreign(guest, session.peer_pid()):
                    self._queries[guest.key].foreign.add(name)
                    raise sockets.ForeignSocket
                return await self._run_queries(session, guest, request)
        except sockets.ForeignSocket as error:
            detail = "its QMP socket is gone, and the path leads to another"
            raise Unavailable(MISSING, detail, ADD_SOCKET) from error
        except (TimeoutError, BlockingIOError) as error:
            raise Unavailable(STALE, "no answer") from error
        except PermissionError as error:
            raise Unavailable(DENIED, "may not open the socket", RUN_AS_ROOT) from error
        except (FileNotFoundError, ConnectionRefusedError) as error:
            raise Unavailable(MISSING, "its QMP socket is gone", ADD_SOCKET) from error
        except (client.ProtocolError, client.Refused) as error:
            raise Unavailable(ERROR, str(error)) from error

    def _connect(self, guest: Guest, name: str, listener: int) -> socket.socket:
        # Its main loop would spin on a failing accept(), even after we have hung up.
        if is_out_of_files(guest):
            raise Unavailable(MISSING, "QEMU has no file descriptor left for a client")
        return sockets.connect(guest, name, listener, self._fs.root)

    def _is_foreign(self, guest: Guest, peer_pid: int) -> bool:
        """Whether another process has since bound the same path. A socket that was passed to QEMU
        as an fd has the pid of its creator, so a socket that the user named is trusted."""
        named = any(owner and owner[0] == guest.key for owner in self._named.values())
        return self._fs.shares_pids and not named and peer_pid != guest.vm.pid

    async def _run_queries(
        self, session: client.Session, guest: Guest, request: PollRequest
    ) -> PollResult:
        async with asyncio.timeout(DEADLINE_S):
            result = await self._queries[guest.key].run(session, guest, request.details)
        with contextlib.suppress(TimeoutError, client.Refused):  # query-stats came with QEMU 7.1.
            async with asyncio.timeout(EXITS_DEADLINE_S):
                if request.exits:
                    providers = [{"provider": "kvm", "names": EXIT_COUNTERS}]
                    vcpus = await session.query(
                        "query-stats", list[replies.VcpuStats], target="vcpu", providers=providers
                    )
                    exits, now_ns = replies.exits_of(vcpus), time.monotonic_ns()
                    result = dataclasses.replace(result, exits=exits, exits_ns=now_ns)
                await session.disconnect()
        return result
