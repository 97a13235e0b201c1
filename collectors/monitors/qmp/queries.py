"""Per-VM QMP queries and their cached results.

docs/queries.md says what each query accesses. Read QEMU's source for a query before adding it.
"""

import time

from msgspec.structs import replace

from vmtop.collectors.monitors import blocking
from vmtop.collectors.monitors.guest_reports import GuestReports, Report
from vmtop.collectors.monitors.poll import PollResult
from vmtop.collectors.monitors.qmp import jobs, pci, replies
from vmtop.collectors.monitors.qmp.client import Query, Session
from vmtop.collectors.monitors.qmp.devices import PluggedDevices
from vmtop.collectors.monitors.qmp.drives import DriveSettings
from vmtop.collectors.monitors.qmp.services import query_services
from vmtop.collectors.vms.facts import Roles
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import OK
from vmtop.sample.monitor import Monitor

_BLOCK_QUERIES: tuple[Query, ...] = ("query-blockstats", "query-block-jobs")
_WITHOUT_AIO_CONTEXT_LOCK = (9, 0)
_PROXMOX_REPORT_PERIOD_S = 2  # qemu-server sets it for every balloon.


class QmpQueries:
    def __init__(self, guests: Guests, blocking_queries: bool) -> None:
        self.foreign: set[str] = set()  # Sockets that turned out to be another process's.
        self._guests, self._blocking_queries = guests, blocking_queries
        self._drives = DriveSettings(guests, blocking_queries)
        self._plugged = PluggedDevices()
        self._last = Monitor(OK)
        self._version = (0, 0)
        self._vcpus: int | None = -1
        self._has_balloon, self._reports = True, GuestReports()
        self._pci_due_ns = 0

    def _may_query_disks(self, guest: Guest) -> bool:
        if self._blocking_queries or self._version >= _WITHOUT_AIO_CONTEXT_LOCK:
            return True
        configured = [each.drive for each in guest.config.drives]
        # A disk that was plugged in later may use any aio mode.
        plugged = [replace(d, aio="native") for d in self._last.drives.values() if not d.cache_mode]
        roles = self._guests.threads[guest.key].roles
        return not blocking.iothread_may_block(guest, roles, configured + plugged)

    async def run(self, session: Session, guest: Guest, details: bool) -> PollResult:
        pipelined = _BLOCK_QUERIES if self._may_query_disks(guest) else ()
        await session.greet("query-status", "query-migrate", *pipelined)
        self._version = session.version
        status = await session.query("query-status", replies.Status)
        migration = await session.try_query("query-migrate", jobs.Migration)
        monitor = replace(self._last, state=status.status)
        if pipelined or self._may_query_disks(guest):
            backends = await session.query("query-blockstats", list[replies.BlockStats])
            io_ns, disks = time.monotonic_ns(), replies.disks_of(backends)
            block_jobs = await session.try_query("query-block-jobs", list[jobs.BlockJob])
            found = jobs.jobs_of(block_jobs or [], migration)
            monitor = replace(
                monitor,
                io={disk.name(): replies.counters_of(disk) for disk in disks},
                failures={disk.name(): replies.failures_of(disk) for disk in disks},
                jobs=found,
                drives=await self._drives.current(
                    session, guest, disks, status.status, list(found), details
                ),
            )
        else:
            io_ns, found = time.monotonic_ns(), jobs.jobs_of([], migration)
            monitor = replace(
                monitor, detail=blocking.SHARED_LOCK, io=None, failures=None, jobs=found
            )
        if details:
            monitor = await self._with_details(monitor, session, guest)
        if self._guests.has_mmio_storm(guest) and io_ns >= self._pci_due_ns:
            monitor = replace(monitor, pci_regions=await pci.query_regions(session))
            self._pci_due_ns = io_ns + pci.EVERY_NS
        self._last = monitor
        roles = await self._roles(session, guest, details)
        return PollResult(monitor, io_ns, roles=roles, devices=self._plugged.devices)

    async def _with_details(self, monitor: Monitor, session: Session, guest: Guest) -> Monitor:
        balloon = (
            await session.try_query("query-balloon", dict[str, int]) if self._has_balloon else None
        )
        self._has_balloon, report = balloon is not None, balloon or {}
        last = Report(report.get("last_update"), report.get("mem_swapped_in"))  # Only on Proxmox.
        self._reports.add(last, _PROXMOX_REPORT_PERIOD_S, monitor.state, time.time())
        services = await query_services(session, guest.config)
        await self._plugged.update(session, guest, monitor.drives)
        return replace(
            monitor,
            services=services,
            balloon_bytes=report.get("actual"),
            guest_swap=self._reports.swap,
            overdue_report=self._reports.overdue,
            memory_bytes=self._plugged.memory_bytes,
        )

    async def _roles(self, session: Session, guest: Guest, details: bool) -> Roles | None:
        may_be_plugged = details and guest.vm.max_vcpus != guest.config.vcpus
        if self._vcpus == guest.vm.vcpus and not may_be_plugged:
            return None
        cpus = await session.query("query-cpus-fast", list[replies.Cpu])
        iothreads = await session.query("query-iothreads", list[replies.Iothread])
        self._vcpus = guest.vm.vcpus
        return Roles(
            {c.cpu_index: c.thread_id for c in cpus}, tuple(t.thread_id for t in iothreads)
        )
