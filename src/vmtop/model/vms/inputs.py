"""Everything that a VM's rows are built from.

`build_rows` gets a `VmInputs` and nothing else, and the row cache uses the same value as its key.
So a column cannot read an input that the cache does not know of.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from vmtop.model.kvm.exits import ExitInputs, gather_exits
from vmtop.model.net.links import NicInputs
from vmtop.model.spans import Change, Monitored, Spans, changes_by_key
from vmtop.model.storage.host_io import HostIo, gather_host_io
from vmtop.sample.vms import THREADS, Process, Vm


class VmInputs(Struct, frozen=True, gc=False):
    key: str
    vm: Vm
    process: Change[Process] | None
    monitored: Monitored | None
    exits: ExitInputs | None
    nics: list[NicInputs]
    host_io: HostIo | None


def gather_inputs(
    vms: dict[str, Vm], spans: Spans, nics: Mapping[str, list[NicInputs]]
) -> Iterator[VmInputs]:
    """Leaves out a VM that exited after the list of VMs was made."""
    threads = spans.of(THREADS)
    before = threads.before.vms if threads and threads.before else {}
    processes = changes_by_key(before, threads.after.vms, threads.seconds) if threads else {}
    exited = before.keys() - processes.keys()
    keys = [key for key in vms if key not in exited] if exited else vms
    columns: list[Mapping[str, Any]] = [  # In the order of the fields.
        vms,
        processes,
        {key: each.changes for key, each in spans.monitors.items()},
        gather_exits(spans),
        nics,
        gather_host_io(vms, spans),
    ]
    return map(VmInputs, keys, *(map(column.get, keys) for column in columns))
