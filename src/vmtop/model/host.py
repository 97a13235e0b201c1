from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import at_most, growth, per, total
from vmtop.model.disks import DiskRow
from vmtop.model.spans import Span
from vmtop.sample.host import Host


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


def derive_host(span: Span[Host] | None, disks: list[DiskRow]) -> HostRow:
    row = HostRow()
    # A disk that has just been plugged in has no rate yet, and so neither has the total.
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
    if old is None:
        return row
    # iowait is known to run backwards a little.
    spent = [max(0, b - a) for a, b in zip(astuple(old.cpu), astuple(new.cpu), strict=True)]
    shares = [per(ms, sum(spent), 100) for ms in spent]
    row.user_pct, row.system_pct, row.guest_pct, row.iowait_pct, row.steal_pct, _ = shares
    row.cpu_pct = total(shares[:3])
    row.cpu_pressure_pct, row.memory_pressure_pct, row.io_pressure_pct = (
        at_most(100, per(growth(old.stalled_us.get(n), new.stalled_us.get(n)), span.seconds, 1e-4))
        for n in ("cpu", "memory", "io")
    )
    return row
