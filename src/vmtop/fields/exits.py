from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, MICROSECONDS, MILLISECONDS, PERCENT, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.kvm.exits import ExitRow


def _write_rate(row: ExitRow) -> str:
    return ("~" if row.source.endswith("-sampled") else "") + RATE.show(row.per_s)


# fmt: off
_COST = (
    Field("mean_us", "EACH", MICROSECONDS, 2, "Mean time from the exit until the guest runs again, with any wait for a CPU. Never of halts. Tracing itself makes it longer.", "kvm_entry - kvm_exit"),
    Field("cost_pct", "COST%", PERCENT, 2, "The time that these exits take from the guest; 100 is one vCPU. Unknown after an exit that outlasted the interval, as when a vCPU was paused.", "per_s × mean; if sampling makes that more than the vCPU spent outside its guest, this reason's part of HOST% + STEAL%"),
    Field("user_us", "IN QEMU", MICROSECONDS, 3, "Mean time in QEMU, of the exits that reach it.", "kvm_fpu load - kvm_userspace_exit"),
    Field("halt_ms", "HALTED", MILLISECONDS, 4, "Mean length of a halt, which is idleness and no cost. Unknown while exits are sampled.", "kvm_entry - kvm_exit"),
)

EXITS = Table("exits", "Exits", "One row for each VM and reason that had exits.", sort="per_s", fields=(
    VM,
    Field("reason", "REASON", TEXT, 0, "The kernel's name for the reason. KVM's counters know only some reasons; the rest is `other`.", width=20),
    Field("per_s", "EXIT/s", RATE, 0, "Exits for this reason. On screen `~` marks an estimate from sampling.", "the VM's exits × this reason's share", width=6, judge=limits.EXITS, write=_write_rate),
    Field("share_pct", "SHARE%", PERCENT, 2, "Its share of the VM's exits.", "per_s / the VM's exits_per_s"),
    Field("port", "PORT", TEXT, 1, "The I/O port that was used most.", "kvm_pio events", width=6),
    *_COST,
    Field("source", "SOURCE", TEXT, 5, "Where the row comes from; see `exits_source` in `vms`.", width=17),
))

VCPU_EXITS = Table("vcpu_exits", "Exits by vCPU", "One row for each vCPU and reason, as traced. Where `kvm_exit` is silent, only the exits that reached QEMU.", sort="per_s", fields=(
    VM,
    Field("vcpu", "VCPU", INTEGER, 0, "The vCPU's number."),
    Field("reason", "REASON", TEXT, 0, "The kernel's name for the reason.", width=20),
    Field("per_s", "EXIT/s", RATE, 0, "Exits for this reason. On screen `~` marks an estimate from sampling.", "Δexits / Δt", width=6, judge=limits.EXITS, write=_write_rate),
    *_COST,
    Field("source", "SOURCE", TEXT, 5, "`bpf`, `ftrace` or `userspace`, with `-sampled` for an estimate.", width=17),
))
# fmt: on
