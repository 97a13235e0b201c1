"""The rule for a guest that spends its CPU time on exits."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.wording import pct, rate
from vmtop.fields.units import MICROSECONDS
from vmtop.model.counters import growth, per
from vmtop.model.events import WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.kvm import devices
from vmtop.model.kvm.exits import ExitRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.exits import FAULTS_OR_MMIO, HALTS, PAGE_FAULT, PORT_IO, REMAINDER
from vmtop.sample.vms import THREADS

# An exit that QEMU must handle costs some tens of microseconds, and one inside KVM about two.
USER_STORM_PER_S, STORM_PER_S = 5_000, 50_000
STORM_COST_PCT = 20  # Percent of one vCPU.
KERNEL_EXIT_US = 2
HALT_POLL_US = (
    200  # KVM's default halt_poll_ns: a vCPU may spin this long in the host at each halt.
)
PAGE_BYTES = 4096

_ANY_DEVICE = (
    "Find the driver in the guest that does this, or give it a paravirtual device or clock."
)
_ADVICE = {
    devices.HPET: "Have the guest keep time by kvm-clock or Hyper-V's clock, or remove the VM's HPET.",
    devices.LOCAL_APIC: "Give the VM the CPU flag x2apic, and a Windows guest Hyper-V's enlightenments.",
    devices.IO_APIC: "Have the guest's busy devices use MSI instead of interrupt lines.",
}


def _host_pct_of(frame: Frame, vm: VmRow, row: ExitRow) -> float | None:
    """Its vCPUs' time in the host, less what halt polling can explain."""
    if vm.vcpu_host_pct is None:
        return None
    halts_per_s = sum(each.per_s for each in frame.exits_of(vm) if each.reason in HALTS)
    least_pct = min(row.per_s * KERNEL_EXIT_US / 1e4, vm.vcpu_host_pct)
    return max(vm.vcpu_host_pct - halts_per_s * HALT_POLL_US / 1e4, least_pct)


def new_pages_per_s(frame: Frame, key: str) -> float:
    span = frame.spans.of(THREADS)
    if not (span and span.before and key in span.before.vms and key in span.after.vms):
        return 0
    grown_bytes = growth(span.before.vms[key].rss_bytes, span.after.vms[key].rss_bytes)
    return per(grown_bytes, span.seconds, 1 / PAGE_BYTES) or 0


def _without_faults_per_s(frame: Frame, row: ExitRow) -> float:
    """A guest faults on each page that it first touches, or first writes in a pass of a migration.
    Where no source counts faults, its growing memory gives them away."""
    if row.reason in (*FAULTS_OR_MMIO, PAGE_FAULT):
        return row.mmio_per_s or 0
    if row.reason == REMAINDER and new_pages_per_s(frame, row.key[0]) > row.per_s / 2:
        return row.mmio_per_s or 0
    return row.per_s


def _cost_pct(frame: Frame, vm: VmRow, row: ExitRow, per_s: float) -> float | None:
    user_per_s = row.per_s if row.mmio_per_s is None else row.user_mmio_per_s
    known = [row.user_us and row.user_us * user_per_s / 1e4]
    if per_s > row.per_s / 2:
        known += row.cost_pct, _host_pct_of(frame, vm, row)
    else:  # The row's time is mostly that of page faults.
        known.append(per_s * KERNEL_EXIT_US / 1e4)
    return max((each for each in known if each is not None), default=None)


def exit_storms(frame: Frame) -> Iterator[Symptom]:
    """VMs in an exit storm. By CPU use alone, such a guest looks merely busy."""
    vms = {
        vm.key: vm
        for vm in frame.vms
        if (vm.exits_per_s or vm.user_exits_per_s or 0) >= USER_STORM_PER_S
    }
    rows = [
        row
        for vm in vms.values()
        for row in frame.exits_of(vm)
        if row.per_s >= USER_STORM_PER_S and row.reason not in HALTS
    ]
    rated = [(_without_faults_per_s(frame, row), row) for row in rows]
    for per_s, row in sorted(rated, key=lambda each: -each[0]):
        vm = vms.get(row.key[0])
        in_qemu = row.reason in PORT_IO or row.user_mmio_per_s >= USER_STORM_PER_S
        if vm is None or not (in_qemu or per_s >= STORM_PER_S * (vm.vcpus or 1)):
            continue
        cost_pct = _cost_pct(frame, vm, row, per_s)
        if cost_pct is None or cost_pct >= STORM_COST_PCT:
            yield _storm(vms.pop(vm.key), row, per_s, cost_pct or 0)


def _storm(vm: VmRow, row: ExitRow, per_s: float, cost_pct: float) -> Symptom:
    is_mmio = (row.mmio_per_s or 0) > per_s / 2
    device, advice = f" ({row.device})" if row.device else "", _ANY_DEVICE
    if is_mmio:
        why = f"MMIO at {row.address}{device}" if row.address else f"MMIO{device}"
        advice = _ADVICE.get(row.device or "", advice)
        if row.address and not row.device:
            advice = f"In a Linux guest, /proc/iomem shows the device at {row.address}. {advice}"
    elif row.reason == REMAINDER:
        why = "a reason that only kvm_exit would tell"
    else:
        why = f"{row.reason} on port {row.port}{device}" if row.port else row.reason
    reason = f"the reason {row.reason}" if is_mmio else "this reason"
    return Symptom(
        kind="exit-storm",
        cause=f"exits {vm.key}",
        severity=WARNING,
        harm=min(cost_pct / 100 / (vm.vcpus or 1), 1),
        victims=(vm.name,),
        culprit=vm.name,
        summary=f"{vm.name} is in an exit storm: {rate(per_s)} a second for {why}.",
        evidence=(
            f"{pct(row.share_pct)} of its exits have {reason}, by {row.source}",
            *(
                f"Each takes {MICROSECONDS.show(time_us)} {where}"
                for time_us, where in ((row.mean_us, "in all"), (row.user_us, "in QEMU"))
                if time_us is not None
            ),
            f"Its vCPUs spend {pct(vm.vcpu_host_pct)} of a core in the host, and {pct(vm.guest_pct)} in the guest",
        ),
        advice=advice,
        command=wording.profile(vm.name),
    )
