"""The rule for a vhost thread that waits for a CPU. It moves all packets of a virtio NIC."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.cpu import relieve
from vmtop.diagnosis.cpu.starvation import SEVERE_PCT, blame
from vmtop.diagnosis.cpu.waits import STEAL_PCT, throttled_vms
from vmtop.diagnosis.wording import others, pct, size
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

WAIT_PCT, WANTED_PCT = 20, 90


def _waits(vm: VmRow) -> bool:
    """A thread that wakes often waits about as long as it runs on any busy host. If the vCPUs
    wait nearly as long, the whole VM is starved, which is another kind."""
    wait_pct, busy_pct = vm.vhost_wait_pct or 0, vm.vhost_pct or 0
    if (vm.steal_pct or 0) >= max(STEAL_PCT, wait_pct / 2):
        return False
    return wait_pct >= WAIT_PCT and (wait_pct >= 2 * busy_pct or wait_pct + busy_pct >= WANTED_PCT)


def starved(frame: Frame) -> Iterator[Symptom]:
    """One cause for all VMs, because on a crowded host all have this symptom."""
    vms = [vm for vm in frame.vms if (vm.net_bytes_per_s or vm.drops_per_s) and _waits(vm)]
    throttled = throttled_vms(frame) if vms else set()
    if not (vms := [vm for vm in vms if vm.key not in throttled]):
        return
    vms.sort(key=lambda vm: (-round((vm.vhost_wait_pct or 0) / 20), vm.name))
    worst, names = vms[0], tuple(vm.name for vm in vms)
    wait_pct = worst.vhost_wait_pct or 0
    culprits, sentence, evidence = blame(frame, vms, wait_pct)
    advice = relieve(frame, next(iter(culprits), None), worst)
    yield (
        Symptom(
            kind="net-vhost-starved",
            cause="vhost",
            severity=wording.severity(wait_pct >= SEVERE_PCT),
            harm=wait_pct / 100,
            victims=names,
            culprit=None,
            summary=f"{worst.name}'s packets are held up: its vhost thread waits for a CPU {pct(wait_pct)} of the time. "
            f"{sentence}{others(names)}",
            evidence=(*map(_describe, vms[:3]), *evidence),
        )
        .advised(advice)
        .blaming(culprits)
    )


def _describe(vm: VmRow) -> str:
    return f"{vm.name}: {size(vm.net_bytes_per_s)}/s of traffic, vhost CPU {pct(vm.vhost_pct)}, steal {pct(vm.steal_pct)}"
