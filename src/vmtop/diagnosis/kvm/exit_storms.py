"""The rule for a guest that spends its CPU time on exits."""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.wording import pct, rate
from vmtop.fields.units import MICROSECONDS
from vmtop.model.events import WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.kvm.exits import ExitRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.exits import HALTS

# An exit that QEMU must handle costs some tens of microseconds, and one inside KVM about two.
USER_STORM_PER_S, STORM_PER_S = 5_000, 50_000
STORM_COST_PCT = 20  # Percent of one vCPU.
KERNEL_EXIT_US = 2
HALT_POLL_US = (
    200  # KVM's default halt_poll_ns: a vCPU may spin this long in the host at each halt.
)
_USER_REASONS = ("io", "IO_INSTRUCTION", "mmio")
_PORTS = (
    (0x20, 0x21, "the PIC"),
    (0x40, 0x43, "the PIT"),
    (0x60, 0x64, "the keyboard controller"),
    (0x70, 0x71, "the RTC"),
    (0x80, 0x80, "the POST and delay port"),
    (0x170, 0x177, "IDE"),
    (0x1F0, 0x1F7, "IDE"),
    (0x2F8, 0x2FF, "serial port 2"),
    (0x3B0, 0x3DF, "VGA"),
    (0x3F8, 0x3FF, "serial port 1"),
    (0x608, 0x60B, "the ACPI timer"),
    (0xB008, 0xB00B, "the ACPI timer"),
    (0xCF8, 0xCFF, "PCI configuration"),
)


def _device_at(port: str) -> str:
    try:
        number = int(port, 16)
    except ValueError:
        return ""
    return next((f" ({name})" for first, last, name in _PORTS if first <= number <= last), "")


def _host_pct_of(frame: Frame, vm: VmRow, row: ExitRow) -> float | None:
    """Its vCPUs' time in the host, less what halt polling can explain."""
    if vm.vcpu_host_pct is None:
        return None
    halts_per_s = sum(r.per_s for r in frame.exits if r.key[0] == vm.key and r.reason in HALTS)
    least_pct = min(row.per_s * KERNEL_EXIT_US / 1e4, vm.vcpu_host_pct)
    return max(vm.vcpu_host_pct - halts_per_s * HALT_POLL_US / 1e4, least_pct)


def exit_storms(frame: Frame) -> Iterator[Symptom]:
    """VMs in an exit storm. By CPU use alone, such a guest looks merely busy."""
    rows = [row for row in frame.exits if row.per_s >= USER_STORM_PER_S and row.reason not in HALTS]
    vms = {vm.key: vm for vm in frame.vms} if rows else {}
    for row in sorted(rows, key=lambda row: -row.per_s):
        vm = vms.get(row.key[0])
        if vm is None or (
            row.reason not in _USER_REASONS and row.per_s < STORM_PER_S * (vm.vcpus or 1)
        ):
            continue
        user_pct = row.user_us and row.user_us * row.per_s / 1e4
        known = (row.cost_pct, user_pct, _host_pct_of(frame, vm, row))
        cost_pct = max(each or 0 for each in known)
        if any(each is not None for each in known) and cost_pct < STORM_COST_PCT:
            continue
        del vms[vm.key]
        why = "a reason that only kvm_exit would tell" if row.reason == "other" else row.reason
        port = f" on port {row.port}{_device_at(row.port)}" if row.port else ""
        yield Symptom(
            kind="exit-storm",
            cause=f"exits {vm.key}",
            severity=WARNING,
            harm=min(cost_pct / 100 / (vm.vcpus or 1), 1),
            victims=(vm.name,),
            culprit=vm.name,
            summary=f"{vm.name} is in an exit storm: {rate(row.per_s)} a second for {why}{port}.",
            evidence=(
                f"{pct(row.share_pct)} of its exits have this reason, by {row.source}",
                *(
                    f"Each takes {MICROSECONDS.show(time_us)} {where}"
                    for time_us, where in ((row.mean_us, "in all"), (row.user_us, "in QEMU"))
                    if time_us is not None
                ),
                f"Its vCPUs spend {pct(vm.vcpu_host_pct)} of a core in the host, and {pct(vm.guest_pct)} in the guest",
            ),
            advice="Find the driver in the guest that does this, or give it a paravirtual device or clock.",
            command=wording.profile(vm.name),
        )
