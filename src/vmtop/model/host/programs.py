"""The busiest processes other than VMs, and those that wait for the same locks as a VM."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.cpu.threads import NS_TO_PCT
from vmtop.model.spans import Span, Traced
from vmtop.sample.host import Programs
from vmtop.sample.trace import LockTrace
from vmtop.sample.vms import Vm

VM, PROCESS = "vm", "process"  # The kinds of thing that can use a device or a CPU.


class ProgramRow(Struct, gc=False):
    key: int
    name: str
    pid: int
    cpu_pct: float


class LockWaitRow(Struct, gc=False):
    key: tuple[str]
    vm: str
    wait_pct: float
    rival: str | None
    rival_wait_pct: float | None


def derive_programs(span: Span[Programs] | None) -> Iterator[ProgramRow]:
    if span and span.before:
        for pid, new in span.after.programs.items():
            old = span.before.programs.get(pid)
            if cpu_pct := per(
                growth(old.cpu_ns if old else None, new.cpu_ns), span.seconds, NS_TO_PCT
            ):
                yield ProgramRow(pid, new.name, pid, cpu_pct)


def derive_lock_waits(trace: Traced[LockTrace] | None, vms: dict[str, Vm]) -> Iterator[LockWaitRow]:
    if trace is None:
        return
    for key, new in trace.after.vms.items():
        old = trace.before.vms.get(key)
        if key not in vms or not (waited_ns := growth(old.total_ns if old else 0, new.total_ns)):
            continue
        was = old.vms | old.programs if old else {}
        others = {
            name: ns - was.get(name, 0)
            for name, ns in (new.vms | new.programs).items()
            if name != key
        }
        row = LockWaitRow((key,), vms[key].name, waited_ns * NS_TO_PCT / trace.seconds, None, None)
        if others and others[rival := max(others, key=others.__getitem__)] > 0:
            row.rival = vms[rival].name if rival in vms else rival
            row.rival_wait_pct = others[rival] * NS_TO_PCT / trace.seconds
        yield row
