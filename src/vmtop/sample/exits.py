"""KVM's exit counters, from debugfs or perf."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    Identifier,
    Plain,
    VmKey,
)

REMAINDER, PAGE_FAULT, ARM64_ABORT = "other", "page_fault", "DABT_LOW"
PORT_IO = ("io", "IO_INSTRUCTION")
# The reasons with which a guest exits for a device's registers. It exits with the second group for
# a page that KVM has not mapped too, and Intel does so for the first access to each page.
ONLY_MMIO = ("mmio", "mmio_kernel", "EPT_MISCONFIG", "APIC_ACCESS")
FAULTS_OR_MMIO = ("npf", ARM64_ABORT, "EPT_VIOLATION")

# KVM's counters that each count one kind of exit, with the reason shown for them.
REASON_COUNTERS = {
    "halt_exits": "halt",
    "io_exits": "io",
    "mmio_exits": "mmio",
    "irq_exits": "irq",
    "irq_window_exits": "irq_window",
    "nmi_window_exits": "nmi_window",
    "hypercalls": "hypercall",
    "pf_fixed": PAGE_FAULT,
    "wfi_exit_stat": "wfi",
    "wfe_exit_stat": "wfe",
    "hvc_exit_stat": "hvc",
    "mmio_exit_user": "mmio",
    "mmio_exit_kernel": "mmio_kernel",
}
# These exits mean that the vCPU is idle, so their time is not a cost.
HALTS = frozenset(("HLT", "hlt", "idle-halt", "halt", "WFx", "wfi", "vmgexit_ap_hlt_loop"))
# arm64 reports WFE as WFx too. It is a spin, as PAUSE is on x86, so tracers give it its own name.
WFE = "WFE"
# From Linux 5.19: every fault, also those that KVM must try again, and those that were for MMIO.
FAULTS_TAKEN, FAULTS_EMULATED = "pf_taken", "pf_emulate"
EXIT_COUNTERS = ("exits", *REASON_COUNTERS, FAULTS_TAKEN, FAULTS_EMULATED)


class PciRegion(Struct, frozen=True, omit_defaults=True):
    """A PCI device's memory, in the guest's physical addresses."""

    address: int
    size_bytes: int
    slot: Plain  # bus:slot.function
    pci_id: Plain  # vendor:device
    id: Identifier | None = None


class KvmCounters(Struct, frozen=True):
    vms: dict[VmKey, dict[Plain, int]]  # By VM, then by KVM's name, summed over vCPUs.


DEBUGFS = Source("debugfs", KvmCounters)
PERF = Source("perf", KvmCounters)
