from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import PERCENT, RATE, TEXT
from vmtop.fields.vms import VM
from vmtop.model.exits import ExitRow


def _write_rate(row: ExitRow) -> str:
    return ("~" if row.source.endswith("-sampled") else "") + RATE.show(row.per_s)


# fmt: off
EXITS = Table("exits", "Exits", "One row for each VM and reason that had exits.", sort="per_s", fields=(
    VM,
    Field("reason", "REASON", TEXT, 0, "The kernel's name for the reason. KVM's counters know only some reasons; the rest is `other`.", width=20),
    Field("per_s", "EXIT/s", RATE, 0, "Exits for this reason. On screen `~` marks an estimate from sampling.", "the VM's exits × this reason's share", width=6, judge=limits.EXITS, write=_write_rate),
    Field("share_pct", "SHARE%", PERCENT, 2, "Its share of the VM's exits.", "per_s / the VM's exits_per_s"),
    Field("port", "PORT", TEXT, 1, "The I/O port that was used most.", "kvm_pio events", width=6),
    Field("source", "SOURCE", TEXT, 3, "Where the row comes from; see `exits_source` in `vms`.", width=17),
))
# fmt: on
