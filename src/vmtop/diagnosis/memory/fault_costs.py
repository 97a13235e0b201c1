"""How much of the time that a VM's vCPUs spend in the host is due to page faults."""

from functools import cached_property

from vmtop.diagnosis.kvm.exit_storms import HALT_POLL_US
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.exits import FAULTS_OR_MMIO, PAGE_FAULT, REMAINDER

FAULT_US = 25  # An exit, a copy of the page and a flush of the TLBs.
EXITS_PER_FAULT = 5  # KVM tries again if the kernel changes a mapping meanwhile.


class FaultCosts:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    @cached_property
    def _other_exits_per_s(self) -> dict[str, float]:
        """Those with a known reason other than a fault, of the VMs whose faults are told apart."""
        rows, faults = self._frame.exits, (*FAULTS_OR_MMIO, PAGE_FAULT)
        others = {row.key[0]: 0.0 for row in rows if row.reason in faults}
        for row in (row for row in rows if row.key[0] in others and row.reason != REMAINDER):
            others[row.key[0]] += (row.mmio_per_s or 0) if row.reason in faults else row.per_s
        return others

    def pct_of(self, vm: VmRow, faults_per_s: float) -> float:
        """In percent of a core. Halt polling is time in the host too. So faults get their usual
        cost or, if they explain the exits, what is left even if every other exit polls."""
        host_pct, left_pct = vm.vcpu_host_pct or 0, 0.0
        if vm.exits_per_s is not None and EXITS_PER_FAULT * faults_per_s >= vm.exits_per_s:
            others_per_s = self._other_exits_per_s.get(vm.key, vm.exits_per_s - faults_per_s)
            left_pct = host_pct - others_per_s * HALT_POLL_US / 1e4
        return min(host_pct, max(faults_per_s * FAULT_US / 1e4, left_pct))
