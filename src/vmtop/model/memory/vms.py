"""How long each VM waits for memory, and its page faults."""

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per
from vmtop.model.memory.host import US_TO_PCT
from vmtop.model.spans import Spans
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK
from vmtop.sample.memory import MEMORY, Paging, VmMemory
from vmtop.sample.monitor import GuestSwap
from vmtop.sample.resources import RESOURCES

GUEST_REPORT_S = 12  # A guest's report is current for its own period and this long.
_UNKNOWN = VmMemory()


class VmMemoryRow(Struct, gc=False):
    key: str
    vm: str
    memory_bytes: int | None
    rss_bytes: int | None
    swap_bytes: int | None
    faults_per_s: float | None
    pressure_pct: float | None = None
    full_pct: float | None = None
    usual_pressure_pct: float | None = None
    io_pressure_pct: float | None = None
    async_faults_per_s: float | None = None
    minor_faults_per_s: float | None = None
    numa_faults_per_s: float | None = None
    reclaimed_bytes_per_s: float | None = None
    limit_bytes: int | None = None
    ballooned_bytes: int | None = None
    guest_swap_in_bytes_per_s: float | None = None
    ksm_bytes: int | None = None


def derive_vm_memory(vm: VmRow, spans: Spans, wall_ns: int) -> VmMemoryRow:
    row = VmMemoryRow(
        vm.key, vm.name, vm.memory_bytes, vm.rss_bytes, vm.swap_bytes, vm.major_faults_per_s
    )
    if (resources := spans.latest(RESOURCES)) and (placement := resources.vms.get(vm.key)):
        row.ksm_bytes, row.limit_bytes = placement.ksm_bytes, placement.memory_limit_bytes
    if (monitor := spans.monitor_of(vm.key)) and monitor.status == OK:
        row.ballooned_bytes = growth(monitor.balloon_bytes, vm.memory_bytes)
        row.guest_swap_in_bytes_per_s = _guest_swap_rate(monitor.guest_swap, wall_ns)
    if (span := spans.of(MEMORY)) is None:
        return row
    new, limits = span.after.vms.get(vm.key, _UNKNOWN), span.after.limits
    sizes = (limits[path].lowest_bytes for path in new.limits if path in limits)
    row.limit_bytes = min(filter(None, sizes), default=row.limit_bytes)
    old = span.before.vms.get(vm.key, _UNKNOWN) if span.before else _UNKNOWN
    if span.seconds and old.cgroup == new.cgroup:
        _add_pressure(row, old, new, span.seconds, vm.uptime_s)
        if old.paging and new.paging:
            _add_paging(row, old.paging, new.paging, span.seconds, vm.accelerator == "kvm")
    return row


def _guest_swap_rate(swap: GuestSwap | None, wall_ns: int) -> float | None:
    if swap is None or swap.earlier_s is None:
        return None
    period_s = swap.reported_s - swap.earlier_s
    if period_s <= 0 or wall_ns / 1e9 - swap.reported_s > min(period_s, 60) + GUEST_REPORT_S:
        return None
    return per(growth(swap.earlier_bytes, swap.in_bytes), period_s)


def _add_pressure(
    row: VmMemoryRow, old: VmMemory, new: VmMemory, seconds: float, uptime_s: float | None
) -> None:
    row.pressure_pct = at_most(100, per(growth(old.some_us, new.some_us), seconds, US_TO_PCT))
    row.full_pct = at_most(100, per(growth(old.full_us, new.full_us), seconds, US_TO_PCT))
    # A cgroup that is older than its VM may have stalled for longer than the VM has run.
    lifetime_pct = per(old.some_us, max((uptime_s or 0) - seconds, 0), US_TO_PCT)
    row.usual_pressure_pct = lifetime_pct if (lifetime_pct or 0) <= 100 else None


def _add_paging(row: VmMemoryRow, old: Paging, new: Paging, seconds: float, is_kvm: bool) -> None:
    row.minor_faults_per_s = per(growth(old.minor_faults, new.minor_faults), seconds)
    row.numa_faults_per_s = per(growth(old.numa_faults, new.numa_faults), seconds)
    row.reclaimed_bytes_per_s = per(growth(old.reclaimed_bytes, new.reclaimed_bytes), seconds)
    waited_pct = per(growth(old.io_some_us, new.io_some_us), seconds, US_TO_PCT)
    row.io_pressure_pct = at_most(100, waited_pct)
    # A fault is counted for a thread when it completes, and for a cgroup when its read begins.
    # A kernel worker completes KVM's asynchronous faults, so only the cgroup counts those.
    faults_per_s = per(growth(old.major_faults, new.major_faults), seconds)
    completed_per_s = per(growth(old.completed_faults, new.completed_faults), seconds)
    if faults_per_s is not None and completed_per_s is not None:
        row.async_faults_per_s = max(faults_per_s - completed_per_s, 0) if is_kvm else 0
        row.faults_per_s = max(faults_per_s, completed_per_s)
