"""Converts a domain's statistics to the types of a sample."""

import re
from collections.abc import Iterable

from msgspec.structs import astuple, replace

from vmtop.collectors.monitors.libvirt.api import BlockJob, Stats
from vmtop.sample.exits import EXIT_COUNTERS
from vmtop.sample.monitor import MIGRATION, DriveCounters, Job
from vmtop.sample.vms import Drive

# libvirt's states, and reasons for a pause, mapped to QEMU's names.
_STATES = {1: "running", 2: "running", 3: "paused", 4: "shutdown", 5: "shutdown"}
_STATES |= {6: "guest-panicked", 7: "suspended"}
_PAUSES = {2: "migrating", 5: "io-error", 6: "watchdog", 10: "guest-panicked", 11: "prelaunch"}
_PAUSED, _MIGRATION_OUT = 3, 5
_PAUSE_REASONS = {1: "user", 2: "migration", 3: "save", 4: "dump", 7: "snapshot", 8: "shutdown"}
_PAUSE_REASONS |= {0: "unknown", 9: "snapshot", 12: "post-copy", 13: "post-copy failed"}
_BLOCK_JOBS = {1: "stream", 2: "mirror", 3: "commit", 4: "commit", 5: "backup"}
_COUNTERS = ["rd_operations", "rd_bytes", "rd_total_times", "wr_operations", "wr_bytes"]
_COUNTERS += ["wr_total_times", "flush_operations", "flush_total_times"]
_VCPU_SUM = re.compile(r"vcpu\.\d+\.(\w+)\.sum")


def state_of(stats: Stats) -> str | None:
    state = _STATES.get(int(stats.get("state.state", 0)))
    return _PAUSES.get(int(stats.get("state.reason", 0)), state) if state == "paused" else state


def was_free(stats: Stats) -> bool:
    """libvirt adds the RSS to the balloon's statistics only if it could take the domain's job."""
    return "balloon.rss" in stats


def counters_of(block_stats: Stats) -> DriveCounters:
    return DriveCounters(*(int(block_stats.get(name, 0)) for name in _COUNTERS))


def sum_of(disks: Iterable[DriveCounters]) -> DriveCounters:
    columns = zip([0] * len(_COUNTERS), *map(astuple, disks), strict=True)
    return DriveCounters(*map(sum, columns))


def exits_of(stats: Stats) -> dict[str, int] | None:
    totals: dict[str, int] = {}
    for key, value in stats.items():
        if (match := _VCPU_SUM.fullmatch(key)) and match[1] in EXIT_COUNTERS:
            totals[match[1]] = totals.get(match[1], 0) + int(value)
    return totals if "exits" in totals else None


def reason_of(stats: Stats) -> str | None:
    paused = stats.get("state.state") == _PAUSED
    return _PAUSE_REASONS.get(int(stats.get("state.reason", 0))) if paused else None


def with_sizes(drives: dict[str, Drive], stats: Stats) -> dict[str, Drive]:
    sized = dict(drives)
    for index in range(int(stats.get("block.count", 0))):
        name, size, used = (
            stats.get(f"block.{index}.{key}") for key in ("name", "capacity", "physical")
        )
        if name in drives and isinstance(size, int) and isinstance(used, int):
            sized[name] = replace(drives[name], size_bytes=size, allocated_bytes=used)
    return sized


def block_job_of(job: BlockJob, ready: bool) -> Job:
    kind, limit = _BLOCK_JOBS.get(job.type, "job"), job.mib_per_s << 20 or None
    return Job(kind, "ready" if ready else "running", job.end - job.done, job.end, job.done, limit)


def migration_of(stats: Stats) -> Job | None:
    def number(key: str) -> int | None:
        return int(stats[key]) if key in stats else None

    if stats.get("operation") != _MIGRATION_OUT:
        return None
    passes, dirty_pages = number("memory_iteration"), number("memory_dirty_rate")
    measured = dirty_pages is not None and (passes or 0) > 1
    return Job(
        MIGRATION,
        "active",
        remaining_bytes=number("data_remaining"),
        total_bytes=number("data_total"),
        moved_bytes=number("data_processed"),
        dirtied_bytes_per_s=(dirty_pages or 0) * (number("memory_page_size") or 4096)
        if measured
        else None,
        passes=passes,
        elapsed_ms=number("time_elapsed"),
    )
