"""What one VM's QEMU is asked, and what is remembered between questions."""

import time

from msgspec.structs import replace

from vmtop.collectors.guests.guest import Guest, Roles
from vmtop.collectors.monitors import Answer
from vmtop.collectors.qmp import drives, jobs, replies
from vmtop.collectors.qmp.client import Session
from vmtop.collectors.qmp.services import ask_services
from vmtop.sample.core import OK
from vmtop.sample.monitor import Monitor


class Interview:
    def __init__(self) -> None:
        self.foreign: set[str] = set()  # Sockets that turned out to be another process's.
        self._last = Monitor(OK)
        self._shape: object = None
        self._vcpus: int | None = -1
        self._virtio: dict[str, tuple[int | None, str | None]] = {}  # Queues and iothread, by qdev.
        self._has_balloon = True

    async def hold(self, session: Session, guest: Guest, details: bool) -> Answer:
        await session.greet("query-status", "query-blockstats", "query-block-jobs", "query-migrate")
        status = await session.ask("query-status", replies.Status)
        disks = replies.disks_of(await session.ask("query-blockstats", list[replies.BlockStats]))
        io_ns, io = time.monotonic_ns(), {disk.name(): replies.counters_of(disk) for disk in disks}
        block_jobs = await session.try_ask("query-block-jobs", list[jobs.BlockJob])
        found = jobs.jobs_of(
            block_jobs or [], await session.try_ask("query-migrate", jobs.Migration)
        )
        failures = {disk.name(): replies.failures_of(disk) for disk in disks}
        monitor = replace(self._last, state=status.status, io=io, failures=failures, jobs=found)
        # query-block stat()s every image, which would hang QEMU's main loop on hung storage.
        shape = status.status, [(disk.name(), disk.node_name) for disk in disks], list(found)
        before = self._last.io or {}
        flowing = all(name in before and before[name] != counters for name, counters in io.items())
        if guest.storage_answers is False and not flowing:
            monitor = replace(
                monitor,
                drives=self._last.drives or drives.drives_of(disks, [], guest.config.drives),
            )
        elif shape != self._shape or (details and (guest.storage_answers or flowing)):
            monitor, self._shape = await self._with_drives(monitor, session, guest, disks), shape
        if details:
            balloon = (
                await session.try_ask("query-balloon", dict[str, int])
                if self._has_balloon
                else None
            )
            self._has_balloon = balloon is not None
            services = await ask_services(session, guest.config)
            monitor = replace(
                monitor, services=services, balloon_bytes=(balloon or {}).get("actual")
            )
        self._last = monitor
        return Answer(monitor, io_ns, roles=await self._roles(session, guest, details))

    async def _with_drives(
        self, monitor: Monitor, session: Session, guest: Guest, disks: list[replies.BlockStats]
    ) -> Monitor:
        blocks = await session.ask("query-block", list[drives.Block]) if disks else []
        found = drives.drives_of(disks, blocks, guest.config.drives)
        for disk in (disk for disk in disks if disk.qdev.endswith("/virtio-backend")):
            if disk.qdev not in self._virtio:
                self._virtio[disk.qdev] = (
                    await session.try_ask("qom-get", int, path=disk.qdev, property="num-queues"),
                    await session.try_ask("qom-get", str, path=disk.qdev, property="iothread"),
                )
            queues, iothread = self._virtio[disk.qdev]
            iothread = iothread and iothread.rpartition("/")[2]
            found[disk.name()] = replace(found[disk.name()], queues=queues, iothread=iothread)
        self._virtio = {d.qdev: self._virtio[d.qdev] for d in disks if d.qdev in self._virtio}
        return replace(monitor, drives=found)

    async def _roles(self, session: Session, guest: Guest, details: bool) -> Roles | None:
        may_be_plugged = details and guest.vm.max_vcpus != guest.config.vcpus
        if self._vcpus == guest.vm.vcpus and not may_be_plugged:
            return None
        cpus = await session.ask("query-cpus-fast", list[replies.Cpu])
        iothreads = await session.ask("query-iothreads", list[replies.Iothread])
        self._vcpus = guest.vm.vcpus
        return Roles(
            {c.cpu_index: c.thread_id for c in cpus}, tuple(t.thread_id for t in iothreads)
        )
