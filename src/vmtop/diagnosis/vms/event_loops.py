"""Rules for QEMU's main loop and iothreads. To the guest, a slow one looks like a slow disk."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.cpu import relieve
from vmtop.diagnosis.cpu.starvation import SEVERE_PCT, blame
from vmtop.diagnosis.cpu.waits import throttled_vms
from vmtop.diagnosis.storage.devices import NOTICED_MS
from vmtop.diagnosis.wording import ms, others, pct, rate, size
from vmtop.model.events import WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

WAIT_PCT, WANTED_PCT = 20, 90
BUSY_PCT = 80  # At this load a request queues four times as long as it is served.
DEVICE_SHARE = 0.5  # Of a guest's wait. If the device takes more, the iothread is no bottleneck.
TRAFFIC_BYTES_PER_S = 50_000  # An idle guest receives less than this in broadcasts.
WAITING_LOOPS = "loops"  # One cause for all VMs, because on a crowded host all have this symptom.


def _waits(vm: VmRow) -> bool:
    """Whether a loop is starved. One that wakes often waits about as long as it runs on any busy
    host."""
    wait_pct, busy_pct = vm.loop_wait_pct or 0, vm.waiting_loop_pct or 0
    return wait_pct >= WAIT_PCT and (wait_pct >= 2 * busy_pct or wait_pct + busy_pct >= WANTED_PCT)


def _is_saturated(frame: Frame, vm: VmRow) -> bool:
    """An iothread polls between requests, so it is busy under any steady load. The main loop
    does not poll. An iothread is the limit only if requests are slow and the device is not."""
    if (vm.main_loop_pct or 0) >= BUSY_PCT:
        return True
    if (vm.loop_pct or 0) < BUSY_PCT or (vm.await_ms or 0) < NOTICED_MS:
        return False
    awaits_ms = (disk.await_ms or 0 for disk in frame.disks if vm.key in disk.vm_keys)
    return max(awaits_ms, default=0) < (vm.await_ms or 0) * DEVICE_SHARE


def _affected_work(vm: VmRow) -> str | None:
    """The subject of the finding's sentence; None if the guest has no I/O or traffic."""
    if vm.has_disks and vm.ios_per_s:
        return f"{vm.name}'s I/O"
    if (vm.net_bytes_per_s or 0) >= TRAFFIC_BYTES_PER_S and not vm.vhost_pct:
        return f"{vm.name}'s network traffic"
    return f"Any I/O of {vm.name}" if vm.has_disks and vm.ios_per_s is None else None


def held_up(frame: Frame) -> Iterator[Symptom]:
    active = [vm for vm in frame.vms if vm.loop_pct or vm.loop_wait_pct]
    suspects = [vm for vm in active if _waits(vm) or _is_saturated(frame, vm)]
    throttled = throttled_vms(frame) if suspects else set()
    suspects = [vm for vm in suspects if vm.key not in throttled and _affected_work(vm)]
    if waiting := [vm for vm in suspects if _waits(vm)]:
        waiting.sort(key=lambda vm: (-round((vm.loop_wait_pct or 0) / 20), vm.name))
        worst, names = waiting[0], tuple(vm.name for vm in waiting)
        wait_pct = worst.loop_wait_pct or 0
        culprits, sentence, evidence = blame(frame, waiting, wait_pct)
        culprit = next(iter(culprits), None)
        what = f"waits for a CPU {pct(wait_pct)} of the time. {sentence}{others(names)}"
        advice = relieve(frame, culprit, worst)
        yield (
            Symptom(
                kind="iothread-starved",
                cause=WAITING_LOOPS,
                severity=wording.severity(wait_pct >= SEVERE_PCT),
                harm=wait_pct / 100,
                victims=names,
                culprit=culprit,
                summary=_summary(worst, what),
                evidence=(*map(_describe, waiting[:3]), *evidence),
            )
            .blaming(culprits)
            .advised(advice)
        )
    for vm in (vm for vm in suspects if not _waits(vm)):
        yield Symptom(
            kind="iothread-starved",
            cause=f"loop {vm.key}",
            severity=WARNING,
            harm=0.3,
            victims=(vm.name,),
            culprit=None,
            summary=_summary(vm, f"is busy {pct(vm.loop_pct)} of the time, and can do no more."),
            evidence=(_describe(vm),),
            advice="Give its disks iothreads of their own, and its NICs vhost."
            if vm.has_disks
            else "Give its NICs vhost.",
            command=wording.profile(vm.name),
        )


def _summary(vm: VmRow, what: str) -> str:
    thread = "main loop or an iothread" if vm.iothread_pct else "main loop"
    return f"{_affected_work(vm)} is held up in QEMU: its {thread} {what}"


def _describe(vm: VmRow) -> str:
    load = (
        f"{rate(vm.ios_per_s)} IOPS, await {ms(vm.await_ms)}"
        if vm.has_disks
        else f"{size(vm.net_bytes_per_s)}/s of traffic"
    )
    return f"{vm.name}: {load}, steal {pct(vm.steal_pct)}"
