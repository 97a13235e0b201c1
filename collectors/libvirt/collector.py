"""Run state, disk counters and exits of libvirt's VMs.

Each domain is asked by itself: one stopped QEMU hangs a call for all of them.
"""

import os
import threading
import time

from vmtop.collectors.base import Result, Unavailable, in_thread
from vmtop.collectors.guests.guest import Guest, Guests
from vmtop.collectors.hostfs import HostFs
from vmtop.collectors.libvirt import api, domain
from vmtop.collectors.monitors import Answer, MonitorCollector
from vmtop.sample.core import ERROR, MISSING, STALE, UNUSED
from vmtop.sample.monitor import LIBVIRT, Monitors
from vmtop.sample.vms import Drive

_SOCKETS = ("virtqemud-sock-ro", "libvirt-sock-ro")
_START_IT = "systemctl start libvirtd-ro.socket (or virtqemud-ro.socket)"


class LibvirtCollector(MonitorCollector):
    source = LIBVIRT

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        # libvirtd serves five calls of a client at once. This also bounds the number of its
        # workers that can hang on our behalf.
        super().__init__(at_once=4)
        self._fs, self._guests = fs, guests
        self._connection: api.Connection | None = None
        self._connecting = threading.Lock()
        self._drives: dict[str, tuple[object, dict[str, Drive]]] = {}

    async def collect(self) -> Result[Monitors]:
        guests = [guest for guest in self._guests.all if guest.config.libvirt]
        self._drives = {g.key: self._drives[g.key] for g in guests if g.key in self._drives}
        result = await self.poll(guests)
        if not guests:
            raise Unavailable(UNUSED, "libvirt runs no VM")
        return result

    async def ask(self, guest: Guest, with_exits: bool) -> Answer:
        try:
            return await in_thread(lambda: self._ask_daemon(guest, with_exits))
        except api.LibvirtError as error:
            raise Unavailable(ERROR, str(error)) from error

    def _ask_daemon(self, guest: Guest, with_exits: bool) -> Answer:
        with self._connect().domain(guest.config.uuid or "") as handle:
            stats = handle.stats(api.STATE | api.BLOCK)
            io, io_ns = domain.io_of(stats), time.monotonic_ns()
            files, known = domain.files_of(stats), self._drives.get(guest.key)
            if known is None or known[0] != files:
                known = self._drives[guest.key] = files, domain.drives_of(handle.xml())
            drives = known[1]
            if drives and not io:
                raise Unavailable(STALE, "libvirt is busy with another job on it")
            exits = domain.exits_of(handle.stats(api.VCPU)) if with_exits else None
        io = {name: counters for name, counters in io.items() if name in drives}
        return Answer(domain.state_of(stats), drives, io, io_ns, exits, time.monotonic_ns())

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
        raise Unavailable(MISSING, failure, _START_IT)
