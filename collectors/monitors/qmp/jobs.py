"""Block jobs and the migration, as QMP reports them."""

from msgspec import Struct

from vmtop.sample.monitor import MIGRATION, Job


class BlockJob(Struct):
    type: str
    device: str
    len: int
    offset: int
    speed: int
    status: str = "running"


class Ram(Struct, rename="kebab"):
    total: int
    remaining: int
    transferred: int
    dirty_sync_count: int = 0
    dirty_pages_rate: int = 0
    page_size: int = 4096


class Migration(Struct, rename="kebab"):
    status: str | None = None
    total_time: int | None = None
    ram: Ram | None = None  # The receiving side has none.


def jobs_of(block_jobs: list[BlockJob], migration: Migration | None) -> dict[str, Job]:
    jobs = {
        job.device: Job(
            job.type, job.status, job.len - job.offset, job.len, job.offset, job.speed or None
        )
        for job in block_jobs
    }
    if migration and migration.status and (ram := migration.ram):
        jobs[MIGRATION] = Job(
            MIGRATION,
            migration.status,
            ram.remaining,
            ram.total,
            ram.transferred,
            dirtied_bytes_per_s=ram.dirty_pages_rate * ram.page_size
            if ram.dirty_sync_count > 1
            else None,
            passes=ram.dirty_sync_count,
            elapsed_ms=migration.total_time,
        )
    elif migration and migration.status not in (None, "none"):
        jobs[MIGRATION] = Job(MIGRATION, migration.status or "")
    return jobs
