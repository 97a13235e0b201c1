"""Rules for a VM as a whole: its memory, its QEMU, and its migration."""

from collections.abc import Iterator

from vmtop.diagnosis import words
from vmtop.diagnosis.waits import is_held_by_memory, memory_limit, waits_for_host_memory
from vmtop.diagnosis.words import others, pct, rate, size
from vmtop.model.events import CRITICAL, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms import VmRow
from vmtop.sample.core import OK, STALE
from vmtop.sample.monitor import MIGRATION, SILENCES

# Pages that lie in swap hurt nobody. Pages that come back from it, or from a file, stop a vCPU.
FAULTS_PER_S, SEVERE_FAULTS_PER_S = 50, 1000
# KVM's asynchronous faults are not counted as QEMU's. Then the swap moves, and tasks are stalled.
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
        severity=words.severity((worst.major_faults_per_s or 0) >= SEVERE_FAULTS_PER_S),
        harm=min((worst.major_faults_per_s or 0) / SEVERE_FAULTS_PER_S, 1),
        victims=names,
        culprit=None,
        summary=f"{worst.name}'s memory is being {how}: {effect}.{why}" + others(names),
        evidence=(
            _describe_memory(worst),
            f"The host uses {size(host.memory_used_bytes)} of {size(host.memory_bytes)}; memory pressure is {pct(host.memory_pressure_pct)}",
        ),
        advice="Raise its memory limit."
        if capped
        else "Free memory on the host, or move a VM away.",
        command=f"cat /proc/{worst.pid}/cgroup" if capped else _LARGEST_PROCESSES,
    )


def memory_stalls(frame: Frame) -> Iterator[Symptom]:
    """Over memory.high with nothing to reclaim, the kernel puts a cgroup's threads to sleep."""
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


def _describe_memory(vm: VmRow) -> str:
    return f"{vm.name}: {size(vm.rss_bytes)} of {size(vm.memory_bytes)} is resident"


def unresponsive(frame: Frame) -> Iterator[Symptom]:
    """Not if another client has the socket, nor if it is libvirt that answers for none."""
    for vm in frame.vms:
        if vm.state == "stopped":
            what, advice = (
                "is stopped by a signal or a debugger",
                ("Let it go on.", f"kill -CONT {vm.pid}"),
            )
        elif vm.monitor_status == STALE and vm.monitor_detail in SILENCES:
            if vm.monitor == "libvirt" and not any(
                (v.monitor, v.monitor_status) == ("libvirt", OK) for v in frame.vms
            ):
                continue
            what, advice = (
                "does not answer",
                ("See where its main loop is.", f"cat /proc/{vm.pid}/stack"),
            )
        else:
            continue
        evidence = (
            f"Process {vm.pid} takes {pct(vm.cpu_pct)} of a core",
            f"Its monitor: {vm.monitor_detail or 'none'}",
        )
        summary = f"{vm.name}'s QEMU {what}."
        yield Symptom(
            "unresponsive",
            f"qemu {vm.key}",
            CRITICAL,
            1,
            (vm.name,),
            None,
            summary,
            evidence,
            *advice,
        )


def stuck_migrations(frame: Frame) -> Iterator[Symptom]:
    for job in frame.jobs:
        if job.kind == MIGRATION and job.converges is False:
            yield Symptom(
                kind="migration-stuck",
                cause=f"migration {job.key[0]}",
                severity=WARNING,
                harm=0.2,
                victims=(job.vm,),
                culprit=None,
                summary=f"{job.vm}'s migration will not converge: it dirties {size(job.dirtied_bytes_per_s)}/s, "
                f"and {size(job.bytes_per_s)}/s is sent.",
                evidence=(
                    f"In pass {job.passes}, {size(job.remaining_bytes)} of {size(job.total_bytes)} is left",
                ),
                advice="Allow more bandwidth or downtime, or use auto-converge or post-copy.",
                command=words.virsh(
                    frame.vm_of(job.vm), "migrate-setmaxdowntime", "--downtime 2000"
                )
                or "vmtop dump jobs -n 1",
            )
