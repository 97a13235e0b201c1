"""The progress and speed of block jobs and migrations, and whether they converge."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.spans import Spans
from vmtop.sample.monitor import ENDED, MIGRATION, Job
from vmtop.sample.vms import Vm

# If a guest dirties pages as fast as they are sent, its measured dirty rate approaches the transfer
# rate but never exceeds it. A rate above this share means that the migration makes no progress.
KEEPS_UP_SHARE = 0.8
MIN_PASSES = 3


class JobRow(Struct, gc=False):
    key: tuple[str, str]
    vm: str
    kind: str
    disk: str | None
    status: str
    total_bytes: int | None
    remaining_bytes: int | None
    limit_bytes_per_s: int | None
    dirtied_bytes_per_s: int | None
    passes: int | None
    done_pct: float | None = None
    bytes_per_s: float | None = None
    eta_s: float | None = None
    converges: bool | None = None


def derive_jobs(vms: dict[str, Vm], spans: Spans) -> Iterator[JobRow]:
    for key, monitor in spans.monitors.items():
        if key not in vms or (span := monitor.jobs) is None:
            continue
        for name, job in span.after.items():
            row = JobRow(
                (key, name),
                vms[key].name,
                job.kind,
                None if job.kind == MIGRATION else name,
                job.status,
                job.total_bytes,
                job.remaining_bytes,
                job.limit_bytes_per_s,
                job.dirtied_bytes_per_s,
                job.passes,
            )
            row.done_pct = per(growth(job.remaining_bytes, job.total_bytes), job.total_bytes, 100)
            old = span.before.get(name) if span.before else None
            if old and span.seconds and old.kind == job.kind and job.status not in ENDED:
                _add_pace(row, old, job, span.seconds)
            yield row


def _add_pace(row: JobRow, old: Job, job: Job, seconds: float) -> None:
    """Adds the speed and the time left. Progress is bursty, so an interval without any is
    ignored."""
    rate = row.bytes_per_s = per(growth(old.moved_bytes, job.moved_bytes), seconds)
    if job.status == "ready":
        row.converges = True
    if not rate or old.remaining_bytes is None or job.remaining_bytes is None or row.converges:
        return
    gain = (old.remaining_bytes - job.remaining_bytes) / seconds
    if job.kind != MIGRATION or job.status.startswith("postcopy"):
        row.converges = gain > 0
    elif job.dirtied_bytes_per_s is not None:  # After the first pass.
        gain = rate - job.dirtied_bytes_per_s
        gains = job.dirtied_bytes_per_s < rate * KEEPS_UP_SHARE
        row.converges = gains if gains or (job.passes or 0) >= MIN_PASSES else None
        gain = gain if gains else 0
    row.eta_s = job.remaining_bytes / gain if gain > 0 else None
