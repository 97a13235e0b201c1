"""The rule for VMs whose vCPUs spend their time in faults that NUMA balancing or KSM provokes."""

from collections.abc import Iterator
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.kvm.exit_storms import new_pages_per_s
from vmtop.diagnosis.memory.fault_costs import fault_cost_pct
from vmtop.diagnosis.memory.losses import SEVERE_PCT, watched_vms
from vmtop.diagnosis.memory.shortage import STALLED
from vmtop.diagnosis.wording import others, pct, rate, size
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

FAULTS_PER_S = 100  # The slower each fault is, the fewer a guest can take.
LOST_PCT = 15  # Of a core.
LOST_SHARE = 0.2  # Of the time that its vCPUs run.
_KSM_RUN = "/sys/kernel/mm/ksm/run"


class _Faulting(NamedTuple):
    vm: VmRow
    faults_per_s: float
    numa_faults_per_s: float | None
    host_share: float


def remapping(frame: Frame) -> Iterator[Symptom]:
    host = frame.host_memory[0]
    hints, copies = host.numa_faults_per_s or 0, host.ksm_copies_per_s or 0
    if max(hints, copies) < FAULTS_PER_S:
        return
    found = sorted(_faulting(frame), key=lambda each: -each.host_share)
    by_numa = [
        each
        for each in found
        if 2 * (hints if each.numa_faults_per_s is None else each.numa_faults_per_s)
        >= each.faults_per_s
        if each.numa_faults_per_s is not None or hints >= copies
    ]
    if by_numa:
        fact = (
            f"{rate(hints)} hint faults/s on the host move {size(host.numa_migrated_bytes_per_s)}/s"
        )
        advice = Advice(
            "Switch it off for the host. Binding a VM's memory to nodes spares only that VM.",
            "sysctl kernel.numa_balancing=0",
            f"sysctl kernel.numa_balancing={host.numa_balancing or 1}",
        )
        why = "NUMA balancing keeps unmapping its pages."
        yield _symptom("numa balancing", by_numa, why, fact).advised(advice)
    unexplained = (each for each in found if each not in by_numa)
    if by_ksm := [each for each in unexplained if 2 * copies >= each.faults_per_s]:
        fact = (
            f"KSM saves {size(host.ksm_saved_bytes)}, and {rate(copies)} pages/s are copied again"
        )
        advice = Advice(
            "Stop KSM from merging more; merged pages stay so. If ksmtuned runs, stop that first.",
            f"echo 0 > {_KSM_RUN}",
            f"echo 1 > {_KSM_RUN}",
        )
        why = "It writes to pages that KSM has merged."
        yield _symptom("ksm", by_ksm, why, fact).advised(advice)


def _faulting(frame: Frame) -> Iterator[_Faulting]:
    for vm in watched_vms(frame):
        row, host_pct = frame.memory_of(vm), vm.vcpu_host_pct or 0
        all_per_s = max(row.minor_faults_per_s or 0, row.numa_faults_per_s or 0)
        faults_per_s = all_per_s - new_pages_per_s(frame, vm.key)  # A first use is a fault too.
        lost_pct = fault_cost_pct(frame, vm, faults_per_s) if faults_per_s >= FAULTS_PER_S else 0
        run_pct = host_pct + (vm.guest_pct or 0)
        if lost_pct >= max(LOST_PCT, host_pct / 4, LOST_SHARE * run_pct):
            yield _Faulting(vm, faults_per_s, row.numa_faults_per_s, host_pct / run_pct)


def _symptom(cause: str, found: list[_Faulting], why: str, fact: str) -> Symptom:
    worst, names = found[0], tuple(each.vm.name for each in found)
    lost_pct = (worst.vm.vcpu_host_pct or 0) / (worst.vm.vcpus or 1)
    return Symptom(
        kind=STALLED,
        cause=cause,
        severity=wording.severity(lost_pct >= SEVERE_PCT),
        harm=min(lost_pct / 100, 1),
        victims=names,
        culprit=None,
        summary=f"{names[0]}'s vCPUs spend {pct(100 * worst.host_share)} of their run time in the host, "
        f"with {rate(worst.faults_per_s)} page faults a second. {why}{others(names)}",
        evidence=(fact,),
    )
