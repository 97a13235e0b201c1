"""Which VMs wait for a CPU, against their own baseline and against what no workload tolerates.

It knows nothing of causes.
"""

from typing import NamedTuple

from vmtop.diagnosis.baselines import usual_cpu
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.diagnosis_state import Baselines
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow

STEAL_PCT = 16  # A busy host that is not overcommitted stays below this.
# Less is enough if a guest waits twice as long as it runs, or many times longer than it used to.
LIGHT_STEAL_PCT, STEAL_RISE = 10, 4
THROTTLED_PCT = 25  # Percent of the quota's periods.
CLEARLY_MORE_PCT = 20  # Of a core.
ALWAYS_RUNNABLE_PCT, SLEEPS_PCT = 95, 85  # Of a vCPU's time, running or waiting.


class CpuWait(NamedTuple):
    vm: VmRow
    vcpu: VcpuRow  # The worst. One starved vCPU would not show in a large VM's mean.
    steal_pct: float
    usual_steal_pct: float | None
    gain_pct: float  # How much more CPU than usual the VM gets.

    @property
    def is_high(self) -> bool:
        return self.steal_pct >= min(STEAL_PCT, 2 * (self.vcpu.cpu_pct or 0))

    @property
    def has_risen(self) -> bool:
        usual_pct = self.usual_steal_pct
        return usual_pct is not None and (self.vm.steal_pct or 0) >= STEAL_RISE * usual_pct

    @property
    def runnable_pct(self) -> float:
        return self.steal_pct + (self.vcpu.cpu_pct or 0)

    def takes_from(self, other: "CpuWait") -> bool:
        """Two VMs on one CPU wait equally long for each other. The one that has gained CPU time is
        the cause, or else the one that never sleeps."""
        if abs(self.gain_pct - other.gain_pct) >= CLEARLY_MORE_PCT:
            return self.gain_pct > other.gain_pct
        is_greedier = self.runnable_pct >= ALWAYS_RUNNABLE_PCT and other.runnable_pct < SLEEPS_PCT
        return is_greedier and self.steal_pct < other.steal_pct + CLEARLY_MORE_PCT


def throttled_vms(frame: Frame) -> set[str]:
    rows = frame.vm_setup if frame.has_quotas else ()
    return {row.key for row in rows if (row.throttled_pct or 0) >= THROTTLED_PCT}


def _newly_limited_vms(frame: Frame) -> set[str]:
    """Whether a quota throttles is known only from its second reading."""
    rows = frame.vm_setup if frame.has_quotas else ()
    return {row.key for row in rows if row.quota_pct and row.throttled_pct is None}


def cpu_waits(frame: Frame, baselines: Baselines) -> list[CpuWait]:
    """Those of at least LIGHT_STEAL_PCT. Throttled VMs are left out, because a quota looks the same
    in schedstat."""
    rows = [row for row in frame.vcpus if (row.steal_pct or 0) >= LIGHT_STEAL_PCT]
    if not rows:
        return []
    worst = {row.key[0]: row for row in sorted(rows, key=lambda row: row.steal_pct or 0)}
    keys, found = worst.keys() - throttled_vms(frame) - _newly_limited_vms(frame), []
    for vm in (vm for vm in frame.vms if vm.key in keys):
        vcpu, usual = worst[vm.key], usual_cpu(baselines, frame, vm)
        gain_pct = (vm.cpu_pct or 0) - usual.cpu_pct if usual else 0
        found.append(CpuWait(vm, vcpu, vcpu.steal_pct or 0, usual and usual.steal_pct, gain_pct))
    return found
