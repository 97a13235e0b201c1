"""Which VMs lose time to memory, and how much. It knows nothing of causes."""

from typing import NamedTuple

from vmtop.diagnosis.memory.fault_costs import fault_cost_pct
from vmtop.diagnosis.vms.blocked_threads import is_held_by_memory, waits_for_host_memory
from vmtop.model.frame import Frame
from vmtop.model.memory.vms import VmMemoryRow
from vmtop.model.vms.rows import VmRow
from vmtop.model.vms.states import is_migrating
from vmtop.sample.memory import MEMORY

STALLED_PCT, SEVERE_PCT = 15, 50
LIGHT_PCT, RISE = 6, 4  # Less is enough at this multiple of the VM's lifetime mean.
COMPACTION_MS = 10  # About the longest that one takes.
STILL_RISEN = 1.5  # This keeps a finding going, because a stall raises a young VM's mean.
# Pages in swap do no harm. Reading them back, from swap or a file, stops a vCPU.
FAULTS_PER_S, SEVERE_FAULTS_PER_S = 50, 1000
HARMLESS_PCT = 5  # Faults that are measured to cost less are served by a quick disk.
# Without a cgroup of its own, KVM's asynchronous faults show only as swap movement together with
# the host's memory pressure.
SWAPPED_BYTES_PER_S, HOST_PRESSURE_PCT = 4 << 20, 10
THROTTLED_PCT = 105  # Of memory.high. So far above it, the kernel makes each allocation sleep.
STARTING_S = 5  # A VM that starts reads QEMU and perhaps a snapshot by faults.
ALLOCATING_S = 60  # And it may allocate all of its memory before it has vCPUs.


class Loss(NamedTuple):
    vm: VmRow
    row: VmMemoryRow
    share: float
    is_severe: bool
    reads_back: bool  # Whether it waits for its pages to be read, rather than for free ones.
    only_sustains: bool = False

    @property
    def is_measured(self) -> bool:
        return (self.row.pressure_pct or 0) >= LIGHT_PCT

    @property
    def has_risen(self) -> bool:
        return _has_risen(self.row)


def watched_vms(frame: Frame) -> list[VmRow]:
    """Those with any sign of trouble. The others need no row of memory figures."""
    memory = frame.spans.latest(MEMORY)
    keys = {key for key, each in memory.vms.items() if each.paging} if memory else set()
    keys.update(key for row in frame.memory_limits if row.high_per_s for key in row.vm_keys)
    return [
        vm
        for vm in frame.vms
        if vm.key in keys or vm.major_faults_per_s or vm.blocked_in or vm.swapped_bytes_per_s
        if not _comes_or_goes(frame, vm)
    ]


def _comes_or_goes(frame: Frame, vm: VmRow) -> bool:
    """Post-copy faults count as major, and a migration reads all memory back from swap."""
    monitor = frame.spans.monitor_of(vm.key)
    moves = vm.state in ("inmigrate", "postmigrate") or "userfault" in (vm.blocked_in or "")
    lacks_vcpus = vm.accelerator == "kvm" and vm.vcpu_host_pct is None
    young_s = ALLOCATING_S if lacks_vcpus else STARTING_S
    is_young = vm.uptime_s is not None and vm.uptime_s < young_s
    return is_young or moves or bool(monitor and is_migrating(monitor) and not vm.blocked_in)


def losses(frame: Frame) -> list[Loss]:
    """Worst first."""
    found = (_loss_of(frame, vm, frame.memory_of(vm)) for vm in watched_vms(frame))
    return sorted(filter(None, found), key=_worst_first)


def _worst_first(loss: Loss) -> tuple[bool, int, str]:
    return loss.only_sustains, -round(loss.share * 5), loss.vm.name


def _has_risen(row: VmMemoryRow, rise: float = RISE) -> bool:
    usual_pct = row.usual_pressure_pct
    return usual_pct is not None and (row.pressure_pct or 0) >= rise * usual_pct


def compacts(frame: Frame) -> bool:
    """A fault that wants a huge page reclaims a little too, however much memory is available."""
    host = frame.host_memory[0]
    compactions = host.compactions_per_s or 0
    return compactions > 0 and 2 * compactions >= (host.direct_reclaims_per_s or 0)


def _may_compact(frame: Frame, vm: VmRow, pressure_pct: float) -> bool:
    """Whether the host's compactions can explain the stalls, which need then be no longer than
    usual. They may have gone on since the VM started."""
    most_pct = (frame.host_memory[0].compactions_per_s or 0) * COMPACTION_MS / 10
    if not compacts(frame) or most_pct < pressure_pct:
        return False
    return not any(row.hits_per_s and vm.key in row.vm_keys for row in frame.memory_limits)


def _loss_of(frame: Frame, vm: VmRow, row: VmMemoryRow) -> Loss | None:
    pct = row.pressure_pct or 0
    is_suspect = _has_risen(row) or _may_compact(frame, vm, pct)
    is_stalled = pct >= (LIGHT_PCT if is_suspect else STALLED_PCT)
    if (row.faults_per_s or 0) >= FAULTS_PER_S and (loss := _by_faults(frame, vm, row)):
        return loss
    is_swapped = abs(vm.swapped_bytes_per_s or 0) >= SWAPPED_BYTES_PER_S
    if is_stalled:
        return Loss(vm, row, pct / 100, pct >= SEVERE_PCT, is_swapped)
    if vm.blocked_in and is_held_by_memory(frame, vm):
        return Loss(vm, row, 1, True, False)
    host_pct = frame.system[0].memory_pressure_pct or 0
    if is_swapped and host_pct >= HOST_PRESSURE_PCT and row.pressure_pct is None:
        return Loss(vm, row, host_pct / 100, False, True)
    if waits_for_host_memory(vm) or (row.pressure_pct is None and _is_throttled(frame, vm)):
        return Loss(vm, row, 0.5, False, False)
    if pct >= LIGHT_PCT and _has_risen(row, STILL_RISEN):
        return Loss(vm, row, pct / 100, False, is_swapped, only_sustains=True)
    return None


def _by_faults(frame: Frame, vm: VmRow, row: VmMemoryRow) -> Loss | None:
    """A fault's wait is memory pressure only if its page was in recent use, and is I/O pressure
    otherwise. An asynchronous one is neither, so its cost is assumed. With zram or a quick disk,
    the cost is CPU time instead."""
    faults_per_s, stalled = row.faults_per_s or 0, (row.pressure_pct or 0) / 100
    assumed = min(faults_per_s / SEVERE_FAULTS_PER_S, 1)
    is_asynchronous = (row.async_faults_per_s or 0) >= max(FAULTS_PER_S, faults_per_s / 2)
    if row.pressure_pct is None or row.io_pressure_pct is None or is_asynchronous:
        is_severe = assumed == 1 or 100 * stalled >= SEVERE_PCT
        return Loss(vm, row, max(stalled, assumed), is_severe, True)
    in_host = fault_cost_pct(frame, vm, faults_per_s) / 100 / (vm.vcpus or 1)
    share = max(stalled, min(row.io_pressure_pct / 100, 10 * assumed), min(in_host, assumed))
    is_felt = 100 * share >= HARMLESS_PCT
    return Loss(vm, row, share, 100 * share >= SEVERE_PCT, True) if is_felt else None


def _is_throttled(frame: Frame, vm: VmRow) -> bool:
    """Only for a cgroup that holds the VM alone, because those that allocate are slowed."""
    return any(
        row.vm_keys == (vm.key,) and row.high_per_s and (row.used_pct or 0) >= THROTTLED_PCT
        for row in frame.memory_limits
        if (vm.rss_bytes or 0) >= (row.used_bytes or 0) / 2
    )
