"""The status of each source."""

from msgspec import Struct

from vmtop.formatting import name_some
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import MISSING, OK, PARTIAL, STARTING, UNUSED, Sample

EXITS = "exits"
_GET_EXITS = "vmtop --sudo; failing that, a QMP socket on QEMU 7.1 or later"


class SourceRow(Struct, gc=False):
    key: str
    name: str
    status: str
    detail: str | None
    fix: str | None = None
    cost_ms: float | None = None


def derive_sources(sample: Sample, vms: list[VmRow]) -> list[SourceRow]:
    rows = [
        SourceRow(
            name,
            name,
            r.status,
            r.detail or None,
            r.fix or None,
            r.cost_ns / 1e6 if r.seq else None,
        )
        for name, r in sample.sources.items()
    ]
    return [*rows, _exits([vm for vm in vms if vm.accelerator == "kvm"])]


def _exits(vms: list[VmRow]) -> SourceRow:
    """A summary row for exits, which any of several sources can provide."""
    if not vms:
        return SourceRow(EXITS, EXITS, UNUSED, "no KVM guest runs")
    measured = [vm for vm in vms if vm.cpu_pct is not None]
    if not measured:
        return SourceRow(EXITS, EXITS, STARTING, None)
    known = [vm for vm in measured if vm.exits_per_s is not None]
    used = "from " + ", ".join(sorted({vm.exits_source or "" for vm in known}))
    if len(known) == len(measured):
        return SourceRow(EXITS, EXITS, OK, used)
    lacking = "no total for " + name_some([vm.name for vm in measured if vm.exits_per_s is None])
    if known:
        return SourceRow(EXITS, EXITS, PARTIAL, f"{lacking}; others {used}", _GET_EXITS)
    return SourceRow(EXITS, EXITS, MISSING, lacking, _GET_EXITS)
