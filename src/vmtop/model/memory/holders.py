"""The processes and VMs that hold the most memory."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.host.programs import PROCESS, VM
from vmtop.model.spans import Spans
from vmtop.sample.host import HOST
from vmtop.sample.memory import MEMORY
from vmtop.sample.vms import Vm


class MemoryHolderRow(Struct, gc=False):
    key: int
    name: str
    kind: str
    pid: int
    size_bytes: int
    grown_bytes: int
    uptime_s: float | None
    limits: tuple[str, ...]
    locked_bytes: int


def derive_memory_holders(spans: Spans, vms: dict[str, Vm]) -> Iterator[MemoryHolderRow]:
    memory, host = spans.latest(MEMORY), spans.latest(HOST)
    for pid, each in memory.holders.items() if memory else ():
        if each.vm is None or each.vm in vms:
            yield MemoryHolderRow(
                key=pid,
                name=vms[each.vm].name if each.vm else each.name,
                kind=VM if each.vm else PROCESS,
                pid=pid,
                size_bytes=each.size_bytes,
                grown_bytes=max(each.size_bytes - each.earlier_bytes, 0),
                uptime_s=per(growth(each.started_ms, host.uptime_ms if host else None), 1000),
                limits=each.limits,
                locked_bytes=each.locked_bytes,
            )
