"""Which VM or program had the CPU while a VM waited for it."""

from msgspec import Struct

from vmtop.model.counters import at_most, growth, per
from vmtop.model.host.programs import PROCESS, VM
from vmtop.model.spans import Traced
from vmtop.sample.trace import RunqTrace
from vmtop.sample.vms import Vm


class CpuHolderRow(Struct, gc=False):
    key: tuple[str, str]  # The waiting VM's key, and the holder's key or name.
    vm: str
    holder: str
    kind: str
    held_pct: float
    share_pct: float | None
    source: str


def derive_cpu_holders(trace: Traced[RunqTrace] | None, vms: dict[str, Vm]) -> list[CpuHolderRow]:
    if trace is None:
        return []
    rows = []
    for key, new in trace.after.vms.items():
        if key not in vms or new == (old := trace.before.vms.get(key)):
            continue
        was = old.vms | old.programs if old else {}
        waited_ns = growth(old.waits.total_ns if old else 0, new.waits.total_ns)
        for holder, ns in (new.vms | new.programs).items():
            if (held_ns := growth(was.get(holder, 0), ns)) and (
                holder in vms or holder not in new.vms
            ):
                name, kind = (vms[holder].name, VM) if holder in vms else (holder, PROCESS)
                shares = held_ns / trace.seconds / 1e7, at_most(100, per(held_ns, waited_ns, 100))
                source = trace.label(new.waits.sampled)
                rows.append(CpuHolderRow((key, holder), vms[key].name, name, kind, *shares, source))
    return rows
