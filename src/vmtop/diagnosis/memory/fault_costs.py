"""How much of the time that a VM's vCPUs spend in the host is due to page faults."""

from vmtop.diagnosis.kvm.exit_storms import HALT_POLL_US
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.exits import FAULTS_OR_MMIO, PAGE_FAULT, REMAINDER

FAULT_US = 25  # An exit, a copy of the page and a flush of the TLBs.
# KVM tries again while the kernel changes a mapping. This many exits are assumed if they are not
# told apart, and there can be hundreds.
EXITS_PER_FAULT = 5
_FAULTS = (*FAULTS_OR_MMIO, PAGE_FAULT)


def fault_cost_pct(frame: Frame, vm: VmRow, faults_per_s: float) -> float:
    """In percent of a core. Halt polling is time in the host too. So faults get their usual cost
    or, if they explain the exits, what is left even if every other exit polls."""
    host_pct, left_pct = vm.vcpu_host_pct or 0, 0.0
    if (exits_per_s := vm.exits_per_s) is not None:
        rows = frame.exits_of(vm)
        taken_per_s = sum(r.per_s - (r.mmio_per_s or 0) for r in rows if r.reason in _FAULTS)
        if max(EXITS_PER_FAULT * faults_per_s, 2 * taken_per_s) >= exits_per_s:
            known_per_s = sum(row.per_s for row in rows if row.reason != REMAINDER)
            others_per_s = known_per_s - taken_per_s if taken_per_s else exits_per_s - faults_per_s
            left_pct = host_pct - others_per_s * HALT_POLL_US / 1e4
    return min(host_pct, max(faults_per_s * FAULT_US / 1e4, left_pct))
