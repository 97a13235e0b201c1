"""Per-domain libvirt queries and their cached results.

docs/queries.md says what each call accesses. Read libvirt's source for a call before adding it.
"""

import time

from msgspec.structs import replace

from vmtop.collectors.base import Unavailable
from vmtop.collectors.monitors import blocking
from vmtop.collectors.monitors.guest_reports import GuestReports, Report
from vmtop.collectors.monitors.libvirt import api, domain
from vmtop.collectors.monitors.libvirt.description import Description, describe
from vmtop.collectors.monitors.poll import PollRequest, PollResult
from vmtop.collectors.vms.facts import Devices
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import OK, STALE
from vmtop.sample.monitor import IO_ERROR, MIGRATION, DriveCounters, Job, Monitor
from vmtop.sample.vms import Drive

_IO_STATUSES = {1: "failed", 2: "nospace"}
BUSY_TRIES, BUSY_PAUSE_S = 3, 0.02  # Another client's query takes a few milliseconds.


def _report_of(stats: api.Stats) -> Report:
    sizes_kib = (stats.get(f"balloon.{name}") for name in ("swap_in", "available", "usable"))
    sizes = (None if size is None else int(size) * 1024 for size in sizes_kib)
    return Report(int(stats.get("balloon.last-update", 0)), *sizes)


def _state_when_free(handle: api.Domain) -> api.Stats:
    """The other calls would queue behind a job on the domain for 30 s, in one of the daemon's
    few workers. This call does not queue, and reveals whether there is such a job."""
    for _ in range(BUSY_TRIES):
        if domain.was_free(stats := handle.stats(api.STATE | api.BALLOON)):
            return stats
        time.sleep(BUSY_PAUSE_S)
    raise Unavailable(STALE, "libvirt is busy with another job on it")


class DomainQueries:
    def __init__(self, guests: Guests, blocking_queries: bool, has_aio_context_lock: bool) -> None:
        self._guests, self._blocking_queries = guests, blocking_queries
        self._avoids_iothread_lock = has_aio_context_lock and not blocking_queries
        self._state: str | None = None
        self._description = Description({}, (), None, set())
        self._is_outdated = True
        self._jobs: dict[str, Job] = {}
        self._io: dict[str, DriveCounters] = {}
        self._was_idle = False
        self._reports = GuestReports()

    def run(self, handle: api.Domain, guest: Guest, request: PollRequest) -> PollResult:
        """Blocks, so it must run on a worker thread."""
        stats = _state_when_free(handle)
        state = domain.state_of(stats)
        refresh = self._is_outdated or state != self._state or request.details or bool(self._jobs)
        if refresh:
            description = describe(handle.xml(), handle.internal_snapshots(), guest.config.drives)
            drives = self._with_status(description.drives, handle, guest, state)
            self._description = description._replace(drives=drives)
            self._state, self._is_outdated = state, False
        description = self._description
        drives = description.drives
        self._reports.add(_report_of(stats), description.report_period_s, state, time.time())
        balloon_bytes = description.balloon_bytes  # None without a balloon, and seconds old.
        if balloon_bytes and "balloon.current" in stats:
            balloon_bytes = int(stats["balloon.current"]) * 1024
        monitor = Monitor(
            status=OK,
            state=state,
            reason=domain.reason_of(stats),
            drives=drives,
            services=description.services,
            balloon_bytes=balloon_bytes,
            memory_bytes=description.memory_bytes,
            guest_swap=self._reports.swap,
            overdue_report=self._reports.overdue,
        )
        roles = self._guests.threads[guest.key].roles
        if self._avoids_iothread_lock and blocking.iothread_may_block(
            guest, roles, drives.values()
        ):
            monitor, io_ns = replace(monitor, detail=blocking.SHARED_LOCK), time.monotonic_ns()
        else:
            io, io_ns = self._counters(handle), time.monotonic_ns()
            self._update_jobs(handle, refresh)
            monitor = replace(monitor, io=io, jobs=self._jobs)
        exits = domain.exits_of(handle.stats(api.VCPU)) if request.exits else None
        devices = Devices(nics=description.nics)
        now_ns, overdue_in_s = time.monotonic_ns(), self._reports.overdue_in_s
        return PollResult(
            monitor, io_ns, exits, now_ns, devices=devices, report_overdue_in_s=overdue_in_s
        )

    def _with_status(
        self, drives: dict[str, Drive], handle: api.Domain, guest: Guest, state: str | None
    ) -> dict[str, Drive]:
        is_safe = blocking.may_query_storage(self._guests, guest, drives.values())
        if not (self._blocking_queries and is_safe):
            status = None if state == IO_ERROR else "ok"
            return {name: replace(drive, io_status=status) for name, drive in drives.items()}
        errors = handle.disk_errors() if state == IO_ERROR else {}
        return {
            name: replace(drive, io_status=_IO_STATUSES.get(errors.get(name, 0), "ok"))
            for name, drive in domain.with_sizes(drives, handle.stats(api.BLOCK)).items()
        }

    def _counters(self, handle: api.Domain) -> dict[str, DriveCounters]:
        """Each disk takes a call, so one call for their sum first checks whether any changed.
        That call also checks that a QEMU without disks responds."""
        drives = self._description.drives
        names = {name: None for name in drives if not drives[name].bypasses_qemu}.keys()
        if not names or (self._was_idle and len(names) > 1 and names == self._io.keys()):
            total = domain.counters_of(handle.block_stats(api.ALL_DISKS))
            if total == domain.sum_of(self._io.values()):
                return self._io
        io = {}
        for name in names:
            try:
                io[name] = domain.counters_of(handle.block_stats(name))
            except api.LibvirtError:
                self._is_outdated = True  # The disk has been unplugged.
                if len(names) == 1:
                    raise
        self._was_idle, self._io = io == self._io, io
        return io

    def _update_jobs(self, handle: api.Domain, refresh: bool) -> None:
        migrating_out = MIGRATION in self._jobs and self._state != "running"
        if migration := domain.migration_of(handle.job_stats()):
            self._jobs = {MIGRATION: migration}
        elif refresh and not migrating_out:
            drives, ready = self._description.drives, self._description.ready
            found = {name: handle.block_job(name) for name in drives}
            self._jobs = {
                n: domain.block_job_of(job, n in ready) for n, job in found.items() if job
            }
