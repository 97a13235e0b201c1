"""The host's CPU, memory, pressure and disk totals."""

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per, total
from vmtop.model.spans import Span
from vmtop.model.storage.disks import DiskRow
from vmtop.sample.host import Arc, Host

TICK_MS = 10  # The unit of /proc/stat. Each CPU's counters are rounded to it.
# If the counters cover less than this share of all CPUs' time, one of them has stepped back.
ACCOUNTED_SHARE = 0.75


class HostRow(Struct, gc=False):
    key: str = ""
    cpus: int | None = None
    cpu_pct: float | None = None
    guest_pct: float | None = None
    user_pct: float | None = None
    system_pct: float | None = None
    iowait_pct: float | None = None
    steal_pct: float | None = None
    load: float | None = None
    memory_bytes: int | None = None
    memory_used_bytes: int | None = None
    swap_bytes: int | None = None
    swap_used_bytes: int | None = None
    cpu_pressure_pct: float | None = None
    memory_pressure_pct: float | None = None
    io_pressure_pct: float | None = None
    disk_ios_per_s: float | None = None
    disk_read_bytes_per_s: float | None = None
    disk_write_bytes_per_s: float | None = None
    own_cpu_pct: float | None = None
    probes_cpu_pct: float | None = None
    lost_events_per_s: float | None = None
    arc_bytes: int | None = None
    arc_target_bytes: int | None = None
    arc_max_bytes: int | None = None
    arc_reclaimable_bytes: int | None = None
    arc_reads_per_s: float | None = None
    arc_hit_pct: float | None = None


def derive_host(span: Span[Host] | None, disks: list[DiskRow]) -> HostRow:
    row = HostRow()
    # A disk that was just plugged in has no rate yet, which makes the total unknown.
    if bottom := [disk for disk in disks if disk.in_total]:
        row.disk_ios_per_s = total(disk.ios_per_s for disk in bottom)
        row.disk_read_bytes_per_s = total(disk.read_bytes_per_s for disk in bottom)
        row.disk_write_bytes_per_s = total(disk.write_bytes_per_s for disk in bottom)
    if span is None:
        return row
    old, new = span.before, span.after
    row.cpus, row.load = new.cpus, new.load
    row.memory_bytes = new.memory_bytes
    row.memory_used_bytes = new.memory_bytes - new.available_bytes
    row.swap_bytes, row.swap_used_bytes = new.swap_bytes, new.swap_used_bytes
    if new.arc:
        _add_arc(row, old.arc if old else None, new.arc, span.seconds)
    if old is None:
        return row
    if span.seconds:
        _add_cpu(row, old, new, span.seconds)
    row.cpu_pressure_pct, row.memory_pressure_pct, row.io_pressure_pct = (
        at_most(100, per(growth(old.stalled_us.get(n), new.stalled_us.get(n)), span.seconds, 1e-4))
        for n in ("cpu", "memory", "io")
    )
    return row


def _add_arc(row: HostRow, old: Arc | None, new: Arc, seconds: float | None) -> None:
    """Under memory pressure the ARC shrinks to its minimum, so the rest is not counted as used."""
    row.arc_bytes, row.arc_target_bytes = new.size_bytes, new.target_bytes
    row.arc_max_bytes = new.max_bytes
    row.arc_reclaimable_bytes = max(new.size_bytes - (new.min_bytes or 0), 0)
    row.memory_used_bytes = max((row.memory_used_bytes or 0) - row.arc_reclaimable_bytes, 0)
    if old:
        hits = growth(old.hits, new.hits)
        reads = total((hits, growth(old.io_hits, new.io_hits), growth(old.misses, new.misses)))
        row.arc_reads_per_s, row.arc_hit_pct = per(reads, seconds), per(hits, reads, 100)


def _add_cpu(row: HostRow, old: Host, new: Host, seconds: float) -> None:
    """Idle time can step back, as when a CPU goes offline. The shares are then unknown."""
    if old.cpus != new.cpus or old.idle_fell:  # After a fall, idle time may jump forward again.
        return
    a, b = old.cpu, new.cpu
    all_ms, slack_ms = new.cpus * seconds * 1000, 2 * TICK_MS * new.cpus
    busy = [b.user_ms - a.user_ms, b.system_ms - a.system_ms, b.guest_ms - a.guest_ms]
    # The kernel moves time between these two, so only their sum keeps growing.
    iowait_ms = b.iowait_ms - a.iowait_ms
    idle_ms = b.idle_ms - a.idle_ms + iowait_ms
    if min(*busy, idle_ms) < -slack_ms:
        return
    busy, idle_ms = [max(ms, 0) for ms in busy], max(idle_ms, 0)
    # On a host that is itself a VM, steal jumps either way when that VM is migrated.
    steal_ms = growth(a.steal_ms, b.steal_ms)
    if steal_ms and steal_ms > all_ms + sum(busy) + idle_ms:
        steal_ms = None
    spent_ms = sum(busy) + idle_ms + (steal_ms or 0)
    if spent_ms < all_ms * ACCOUNTED_SHARE - slack_ms:
        return
    row.user_pct, row.system_pct, row.guest_pct = (per(ms, spent_ms, 100) for ms in busy)
    row.cpu_pct, row.steal_pct = per(sum(busy), spent_ms, 100), per(steal_ms, spent_ms, 100)
    if -slack_ms <= iowait_ms <= idle_ms + slack_ms:
        row.iowait_pct = per(min(max(iowait_ms, 0), idle_ms), spent_ms, 100)
