"""Rules for a VM whose memory is swapped, reclaimed or limited."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.vms.blocked_threads import (
    is_held_by_memory,
    memory_limit,
    waits_for_host_memory,
)
from vmtop.diagnosis.wording import others, pct, rate, size
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

# Pages in swap do no harm. Reading them back, from swap or a file, stops a vCPU.
FAULTS_PER_S, SEVERE_FAULTS_PER_S = 50, 1000
# KVM's asynchronous page faults are not counted as QEMU's. They show as swap movement together with
# memory pressure.
SWAPPED_BYTES_PER_S, PRESSURE_PCT = 4 << 20, 10
_LARGEST_PROCESSES = "ps -e -o rss,pid,comm --sort=-rss | head"


def swapping(frame: Frame) -> Iterator[Symptom]:
    host = frame.system[0]
    pressed = (host.memory_pressure_pct or 0) >= PRESSURE_PCT
    vms = [
        vm
        for vm in frame.vms
        if (vm.major_faults_per_s or 0) >= FAULTS_PER_S
        or (pressed and abs(vm.swapped_bytes_per_s or 0) >= SWAPPED_BYTES_PER_S)
    ]
    if not vms:
        return
    vms.sort(key=lambda vm: -(vm.major_faults_per_s or 0))
    worst, names = vms[0], tuple(vm.name for vm in vms)
    limit = memory_limit(frame, worst)
    capped = limit is not None and limit < (worst.memory_bytes or 0) + (worst.swap_bytes or 0)
    how = f"swapped, with {size(worst.swap_bytes)} out" if worst.swap_bytes else "reclaimed"
    effect = (
        f"{rate(worst.major_faults_per_s)} faults a second wait for a disk"
        if (worst.major_faults_per_s or 0) >= FAULTS_PER_S
        else f"tasks wait for memory {pct(host.memory_pressure_pct)} of the time"
    )
    why = (
        f" Its cgroup allows it only {size(limit)}." if capped else " The host is short of memory."
    )
    yield Symptom(
        kind="swapping",
        cause="memory",
        severity=wording.severity((worst.major_faults_per_s or 0) >= SEVERE_FAULTS_PER_S),
        harm=min((worst.major_faults_per_s or 0) / SEVERE_FAULTS_PER_S, 1),
        victims=names,
        culprit=None,
        summary=f"{worst.name}'s memory is being {how}: {effect}.{why}" + others(names),
        evidence=(
            _describe_memory(worst),
            f"The host uses {size(host.memory_used_bytes)} of {size(host.memory_bytes)}; memory pressure is {pct(host.memory_pressure_pct)}",
            *_describe_arc(frame),
        ),
        advice="Raise its memory limit."
        if capped
        else "Free memory on the host, or move a VM away.",
        command=f"cat /proc/{worst.pid}/cgroup" if capped else _LARGEST_PROCESSES,
    )


def memory_stalls(frame: Frame) -> Iterator[Symptom]:
    """VMs blocked on memory, as when a cgroup is over memory.high with nothing to reclaim."""
    blocked = [vm for vm in frame.vms if vm.blocked_in]
    held = [vm for vm in blocked if is_held_by_memory(frame, vm)]
    for vm in held:
        limit = memory_limit(frame, vm)
        yield Symptom(
            kind="memory-stalled",
            cause=f"memory limit {vm.key}",
            severity=CRITICAL,
            harm=1,
            victims=(vm.name,),
            culprit=None,
            summary=f"{vm.name} is held by its cgroup's memory limit"
            + (f" of {size(limit)}." if limit else "."),
            evidence=(_describe_memory(vm), f"Its threads are blocked in {vm.blocked_in}"),
            advice="Raise the limit, in memory.high or memory.max of its cgroup.",
            command=f"cat /proc/{vm.pid}/cgroup",
        )
    if short := [vm for vm in blocked if vm not in held and waits_for_host_memory(vm)]:
        worst, names = short[0], tuple(vm.name for vm in short)
        yield Symptom(
            kind="memory-stalled",
            cause="memory reclaim",
            severity=WARNING,
            harm=0.5,
            victims=names,
            culprit=None,
            summary=f"{worst.name} waits for the kernel to free memory.{others(names)}",
            evidence=(_describe_memory(worst), f"Its threads are blocked in {worst.blocked_in}"),
            advice="Free memory on the host, or raise the VM's memory limit if it has one.",
            command=_LARGEST_PROCESSES,
        )


def _describe_arc(frame: Frame) -> Iterator[str]:
    if (host := frame.system[0]).arc_bytes:
        yield (
            f"ZFS's ARC holds {size(host.arc_bytes)}, of which {size(host.arc_reclaimable_bytes)}"
            " can be reclaimed and is not counted as used"
        )


def _describe_memory(vm: VmRow) -> str:
    return f"{vm.name}: {size(vm.rss_bytes)} of {size(vm.memory_bytes)} is resident"
