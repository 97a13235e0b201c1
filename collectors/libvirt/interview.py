"""What libvirt is asked of one domain, and what is remembered between questions."""

import time

from msgspec.structs import replace

from vmtop.collectors.base import Unavailable
from vmtop.collectors.libvirt import api, domain
from vmtop.collectors.libvirt.description import Description, describe
from vmtop.collectors.monitors import Answer, Question
from vmtop.sample.core import OK, STALE
from vmtop.sample.monitor import MIGRATION, Job, Monitor

_IO_STATUSES = {1: "failed", 2: "nospace"}


class Interview:
    def __init__(self) -> None:
        self._shape: object = None
        self._description = Description({}, (), None, set())
        self._errors: dict[str, int] = {}
        self._jobs: dict[str, Job] = {}

    def hold(self, handle: api.Domain, question: Question) -> Answer:
        """Blocks."""
        stats = handle.stats(api.STATE | api.BLOCK)
        state, io, io_ns = domain.state_of(stats), domain.io_of(stats), time.monotonic_ns()
        control, shape = handle.control_state(), (state, domain.files_of(stats))
        changed = shape != self._shape
        if changed or question.details or self._jobs:
            self._description = describe(handle.xml(), handle.internal_snapshots())
            self._errors = handle.disk_errors() if state == "io-error" else {}
            self._shape = shape
        drives, services, balloon_bytes, ready = self._description
        if drives and not io:
            raise Unavailable(STALE, "libvirt is busy with another job on it")
        leaving = MIGRATION in self._jobs and state != "running"
        # libvirt calls a migrating domain free, unless another call is under way at that moment.
        answers = control in (api.FREE, api.BACKGROUND_JOB)
        if migration := domain.migration_of(handle.job_stats()) if answers else None:
            self._jobs = {MIGRATION: migration}
        elif control == api.FREE and (changed or question.details or self._jobs) and not leaving:
            found = {name: handle.block_job(name) for name in drives}
            self._jobs = {
                n: domain.block_job_of(job, n in ready) for n, job in found.items() if job
            }
        monitor = Monitor(
            status=OK,
            state=state,
            reason=domain.reason_of(stats),
            drives={
                name: replace(drive, io_status=_IO_STATUSES.get(self._errors.get(name, 0), "ok"))
                for name, drive in domain.with_sizes(drives, stats).items()
            },
            io={name: counters for name, counters in io.items() if name in drives},
            jobs=self._jobs,
            services=services,
            balloon_bytes=balloon_bytes,
        )
        exits = domain.exits_of(handle.stats(api.VCPU)) if question.exits else None
        return Answer(monitor, io_ns, exits, time.monotonic_ns())
