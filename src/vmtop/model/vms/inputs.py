"""Everything that a VM's rows are built from.

`build_rows` gets a `VmInputs` and nothing else, and the row cache uses the same value as its key.
So a column cannot read an input that the cache does not know of.
"""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.kvm.exits import ExitInputs, gather_exits
from vmtop.model.net.index import LinkIndex
from vmtop.model.net.links import NicInputs, gather_nics
from vmtop.model.spans import Change, Spans, change_of, changes_by_key
from vmtop.model.storage.host_io import HostIo, gather_host_io
from vmtop.sample.monitor import DriveCounters, Monitor
from vmtop.sample.net import NEIGHBOURS, NETDEV, QDISCS
from vmtop.sample.vms import THREADS, Process, Vm


class VmInputs(Struct, frozen=True, gc=False):
    key: str
    vm: Vm
    process: Change[Process] | None
    monitor_source: str | None
    monitor: Monitor | None
    io: Change[dict[str, DriveCounters]] | None
    exits: ExitInputs | None
    nics: list[NicInputs]
    host_io: HostIo | None


def gather_inputs(vms: dict[str, Vm], spans: Spans, links: LinkIndex) -> Iterator[VmInputs]:
    """Leaves out a VM that exited after the list of VMs was made."""
    threads, exits = spans.of(THREADS), gather_exits(spans)
    before = threads.before.vms if threads and threads.before else {}
    processes = changes_by_key(before, threads.after.vms, threads.seconds) if threads else {}
    traffic, neighbours, qdiscs = spans.of(NETDEV), spans.of(NEIGHBOURS), spans.of(QDISCS)
    addresses = neighbours.after.addresses if neighbours else {}
    host_io = gather_host_io(vms, spans)
    for key, vm in vms.items():
        process, monitor = processes.get(key), spans.monitors.get(key)
        if process or key not in before:
            yield VmInputs(
                key=key,
                vm=vm,
                process=process,
                monitor_source=monitor.source if monitor else None,
                monitor=monitor.monitor if monitor else None,
                io=change_of(monitor.io) if monitor else None,
                exits=exits.get(key),
                nics=gather_nics(vm, traffic, addresses, links, qdiscs) if vm.nics else [],
                host_io=host_io.get(key),
            )
