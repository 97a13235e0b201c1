"""What runs on each core, the busiest processes, and where the memory is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import growth, per, total
from vmtop.model.cpu.threads import NS_TO_PCT, VcpuRow
from vmtop.model.host.programs import PROCESS, VM
from vmtop.model.host.system import HostRow
from vmtop.model.spans import Span
from vmtop.model.vms.rows import VmRow
from vmtop.sample.resources import Placement
from vmtop.sample.usage import MemoryUse, Usage

MAX_NAMES = 8  # Of the VMs on one core.


class CoreRow(Struct, gc=False):
    key: int
    core: int
    node: int | None
    vcpus: int
    vms: str | None
    busy_pct: float | None = None
    guest_pct: float | None = None
    system_pct: float | None = None
    waiting_pct: float | None = None


class ProcessRow(Struct, gc=False):
    key: str | int
    name: str
    kind: str
    pid: int
    cpu_pct: float | None
    rss_bytes: int | None
    io_bytes_per_s: float | None


class NodeRow(Struct, gc=False):
    key: str
    name: str
    total_bytes: int | None
    guest_bytes: int | None
    cache_bytes: int | None
    hugetlb_bytes: int | None
    free_bytes: int | None
    other_bytes: int | None
    arc_bytes: int | None = None
    ksm_saved_bytes: int | None = None
    swap_used_bytes: int | None = None


def derive_cores(span: Span[Usage] | None, vcpus: Sequence[VcpuRow]) -> Iterator[CoreRow]:
    if span is None:
        return
    on_core = defaultdict[int | None, list[VcpuRow]](list)
    for vcpu in vcpus:
        on_core[span.after.vcpu_cores.get(vcpu.key[0], {}).get(vcpu.index)].append(vcpu)
    for number, core in span.after.cores.items():
        here = sorted(on_core[number], key=lambda vcpu: -(vcpu.cpu_pct or 0))
        names = list(dict.fromkeys(vcpu.vm for vcpu in here))
        shown = ", ".join(names[:MAX_NAMES]) + ", …" * (len(names) > MAX_NAMES)
        row = CoreRow(number, number, core.node, len(here), shown or None)
        row.waiting_pct = total(vcpu.steal_pct for vcpu in here)
        if span.before and (old := span.before.cores.get(number)):
            # iowait may step back. It is idle time too, so the sum of both does not.
            spent = zip(astuple(old.times), astuple(core.times), strict=True)
            user, system, guest, iowait, stolen, idle = (after - before for before, after in spent)
            if min(user, system, guest, stolen, iowait + idle) >= 0:
                whole = user + system + guest + iowait + stolen + idle
                row.busy_pct = per(user + system + guest, whole, 100)
                row.guest_pct, row.system_pct = per(guest, whole, 100), per(system, whole, 100)
        yield row


def derive_processes(span: Span[Usage] | None, vms: Sequence[VmRow]) -> Iterator[ProcessRow]:
    if span is None:
        return
    for vm in vms:
        yield ProcessRow(vm.key, vm.name, VM, vm.pid, vm.cpu_pct, vm.rss_bytes, vm.io_bytes_per_s)
    seconds = span.seconds if span.before and span.before.serial + 1 == span.after.serial else None
    for pid, use in span.after.processes.items():
        cpu_pct = per(growth(use.earlier_cpu_ns, use.cpu_ns), seconds, NS_TO_PCT)
        io_per_s = per(growth(use.earlier_io_bytes, use.io_bytes), seconds)
        yield ProcessRow(pid, use.name, PROCESS, pid, cpu_pct, use.rss_bytes, io_per_s)


def _node_row(name: str, use: MemoryUse, guests: float | None, arc_bytes: int | None) -> NodeRow:
    parts = total((guests, use.cache_bytes, use.hugetlb_bytes, use.free_bytes, arc_bytes))
    other = (
        None if parts is None or use.total_bytes is None else max(use.total_bytes - int(parts), 0)
    )
    guest_bytes = None if guests is None else int(guests)
    return NodeRow(
        name,
        name,
        use.total_bytes,
        guest_bytes,
        use.cache_bytes,
        use.hugetlb_bytes,
        use.free_bytes,
        other,
    )


def derive_nodes(
    usage: Usage | None,
    host: HostRow,
    vms: Sequence[VmRow],
    placements: Mapping[str, Placement],
    ksm_saved_bytes: int | None,
) -> Iterator[NodeRow]:
    """The whole host, and each node if there are several."""
    if usage is None:
        return
    resident = total(vm.rss_bytes for vm in vms)
    once = None if resident is None else max(resident - (ksm_saved_bytes or 0), 0)
    row = _node_row("host", usage.memory, once, host.arc_bytes or 0)
    row.arc_bytes, row.ksm_saved_bytes = host.arc_bytes, ksm_saved_bytes
    row.swap_used_bytes = host.swap_used_bytes
    yield row
    shares = Counter[int]()
    spreads = [(vm, placements.get(vm.key, Placement()).memory_nodes) for vm in vms]
    is_known = all(spread and vm.rss_bytes is not None for vm, spread in spreads)
    for vm, spread in spreads:
        whole = sum(spread.values()) if spread else 0
        for node, size in spread.items() if spread and whole else ():
            shares[node] += (vm.rss_bytes or 0) * size // whole
    for node, use in sorted(usage.nodes.items()) if len(usage.nodes) > 1 else ():
        # The ARC's share of a node is unknown, so it is part of the rest there.
        yield _node_row(f"node {node}", use, shares[node] if is_known else None, 0)
