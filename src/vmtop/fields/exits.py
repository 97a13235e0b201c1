"""Fields of KVM exits, by VM and by vCPU."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, MICROSECONDS, MILLISECONDS, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.kvm.exits import ExitRow


def _write_rate(row: ExitRow) -> str:
    return ("~" if row.source.endswith("-sampled") else "") + RATE.show(row.per_s)


# fmt: off
_COST = (
    Field("mean_us", "EACH", MICROSECONDS, 2, "Mean time from the exit until the guest runs again, including any wait for a CPU. Not given for halts. Tracing itself adds to this time.", "kvm_entry - kvm_exit"),
    Field("cost_pct", "COST%", PERCENT, 2, "The time that these exits take away from the guest; 100 is one vCPU. Unknown after an exit that lasted longer than the interval, for example because the vCPU was paused.", "per_s × mean. If, under sampling, that exceeds the vCPU's time outside the guest: this reason's share of HOST% + STEAL%"),
    Field("user_us", "IN QEMU", MICROSECONDS, 3, "Mean time spent in QEMU, for the exits that reach QEMU.", "kvm_fpu load (on arm64, kvm_entry) - kvm_userspace_exit"),
    Field("halt_ms", "HALTED", MILLISECONDS, 4, "Mean length of a halt. A halt is idle time, not a cost. Unknown while exits are sampled.", "kvm_entry - kvm_exit"),
)

EXITS = Table("exits", "Exits", "One row for each VM and exit reason that occurred in the interval.", sort="per_s", fields=(
    VM,
    Field("reason", "REASON", TEXT, 0, "The kernel's name for the exit reason. KVM's counters distinguish only some reasons; the rest are counted as `other`.", width=20),
    Field("per_s", "EXIT/s", RATE, 0, "Exits for this reason. On screen `~` marks an estimate from sampling.", "the VM's exits × this reason's share", width=6, judge=limits.EXITS, write=_write_rate),
    Field("share_pct", "SHARE%", PERCENT, 2, "This reason's share of the VM's exits.", "per_s / the VM's exits_per_s"),
    Field("port", "PORT", TEXT, 1, "The most frequently accessed I/O port.", "kvm_pio events", width=6),
    *_COST,
    Field("source", "SOURCE", TEXT, 5, "The source of this row; see `exits_source` in `vms`.", width=17),
    Field("mmio_per_s", "MMIO/s", RATE, 4, "For a reason that can be either, the exits that access a device's registers, and are no page faults.", "kvm_mmio and kvm_fast_mmio events, at most per_s", width=6),
    Field("address", "ADDRESS", TEXT, 1, "The guest's physical address that was accessed most, in the page that was accessed most.", "kvm_mmio and kvm_fast_mmio events", width=12),
    Field("device", "DEVICE", TEXT, 1, "The device at that port or address. A PCI device is named only during a storm, and only over QMP.", width=20),
))

VCPU_EXITS = Table("vcpu_exits", "Exits by vCPU", "One row for each vCPU and exit reason, from tracing. If the `kvm_exit` tracepoint does not fire on this host, only the exits that reached QEMU are listed.", sort="per_s", fields=(
    VM,
    Field("vcpu", "VCPU", INTEGER, 0, "The vCPU's number."),
    Field("reason", "REASON", TEXT, 0, "The kernel's name for the exit reason.", width=20),
    Field("per_s", "EXIT/s", RATE, 0, "Exits for this reason. On screen `~` marks an estimate from sampling.", "Δexits / Δt", width=6, judge=limits.EXITS, write=_write_rate),
    *_COST,
    Field("source", "SOURCE", TEXT, 5, "`bpf`, `ftrace` or `userspace`. The suffix `-sampled` marks an estimate.", width=17),
))
# fmt: on
