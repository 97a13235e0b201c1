"""Run state, disk counters and exits of libvirt's VMs.

Each domain is queried separately, because one stopped QEMU would hang a call for all domains.
"""

import os
import threading

from vmtop.collectors.base import Result, Unavailable, in_thread
from vmtop.collectors.monitors.collector import MonitorCollector
from vmtop.collectors.monitors.libvirt import api
from vmtop.collectors.monitors.libvirt.queries import DomainQueries
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.managers import libvirt_status
from vmtop.sample.core import ERROR, MISSING, UNUSED
from vmtop.sample.monitor import LIBVIRT, Monitors

_SOCKETS = ("virtqemud-sock-ro", "libvirt-sock-ro")
# libvirt records each QEMU's capabilities. This one came in 9.0, which removed the AioContext lock.
_NO_AIO_CONTEXT_LOCK = b"<flag name='virtio-blk.iothread-mapping'/>"
_START_LIBVIRT = "systemctl start libvirtd-ro.socket (or virtqemud-ro.socket)"


class LibvirtCollector(MonitorCollector):
    source = LIBVIRT

    def __init__(self, fs: HostFs, guests: Guests, blocking_queries: bool = False) -> None:
        # libvirtd serves five calls of a client at once. This also bounds the number of its
        # workers that can hang on our behalf.
        super().__init__(fs, guests, guests.libvirt.claim(), blocking_queries, concurrency=4)
        self._connection: api.Connection | None = None
        self._connecting = threading.Lock()
        self._queries: dict[str, DomainQueries] = {}
        # Both ends of a migration within one host are one domain, and would find each other busy.
        self._domain_locks: dict[str | None, threading.Lock] = {}

    async def collect(self) -> Result[Monitors]:
        guests = [guest for guest in self._guests.all if guest.uses_host_libvirt()]
        self._queries = {g.key: self._queries.get(g.key) or self._new_queries(g) for g in guests}
        uuids = (guest.config.uuid for guest in guests)
        self._domain_locks = {
            uuid: self._domain_locks.get(uuid) or threading.Lock() for uuid in uuids
        }
        result = await self.poll(guests)
        if not guests:
            raise Unavailable(UNUSED, "libvirt runs no VM")
        return result

    def _new_queries(self, guest: Guest) -> DomainQueries:
        status = libvirt_status(self._fs, guest.config.name or "")
        return DomainQueries(
            self._guests, self._blocking_queries, _NO_AIO_CONTEXT_LOCK not in status
        )

    async def query(self, guest: Guest, request: PollRequest) -> PollResult:
        queries, lock = self._queries[guest.key], self._domain_locks[guest.config.uuid]

        def run() -> PollResult:
            with lock, self._connect().domain(guest.config.uuid or "") as handle:
                return queries.run(handle, guest, request)

        try:
            return await in_thread(run)
        except api.LibvirtError as error:
            raise Unavailable(ERROR, str(error)) from error

    def _connect(self) -> api.Connection:
        with self._connecting:
            if self._connection is None or not self._connection.is_alive():
                self._connection = None
                self._connection = self._open()
            return self._connection

    def _open(self) -> api.Connection:
        failure = "libvirt has no read-only socket"
        for path in filter(os.path.exists, (f"{self._fs.run}/libvirt/{s}" for s in _SOCKETS)):
            try:
                return api.Connection(path)
            except OSError as error:
                fix = "apt install libvirt0, or dnf install libvirt-libs"
                raise Unavailable(MISSING, "libvirt.so.0 is not installed", fix) from error
            except api.LibvirtError as error:
                failure = str(error)
        raise Unavailable(MISSING, failure, _START_LIBVIRT)
