"""The rows of the fleet view: one for each host, and one for each VM."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct

from vmtop.model.events import CRITICAL
from vmtop.model.findings import FindingRow
from vmtop.model.frame import Frame
from vmtop.model.verdict import OK, UNKNOWN, Verdict, describe_unknown
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import name_of
from vmtop.sample.vms import VMS

UP, DOWN, CONNECTING = "up", "down", "connecting"
_ARRIVING, _LEFT = "inmigrate", ("postmigrate", "finish-migrate")


class MemberRow(Struct, gc=False):
    key: str
    name: str
    status: str
    summary: str | None
    severity: str | None = None
    findings: int | None = None
    vms: int | None = None
    cpu_pct: float | None = None
    memory_used_bytes: int | None = None
    disk_ios_per_s: float | None = None
    io_pressure_pct: float | None = None
    harm: float = 0.0
    verdict: Verdict | None = None  # None unless the host is up.
    caveats: str = ""

    @property
    def is_blind(self) -> bool:
        verdict = self.verdict
        return verdict is not None and verdict.status == UNKNOWN and not verdict.needs_time


class FleetVmRow(Struct, gc=False):
    key: Hashable  # Stays the same when the VM migrates.
    name: str
    host: str
    vm_key: str
    moving_to: str | None
    macs: str | None
    state: str | None
    finding: str | None
    cpu_pct: float | None
    steal_pct: float | None
    rss_bytes: int | None
    ios_per_s: float | None
    await_ms: float | None
    net_bytes_per_s: float | None


def member_row(
    name: str, frame: Frame, findings: Sequence[FindingRow], verdict: Verdict, caveats: str
) -> MemberRow:
    findings = [row for row in findings if row.is_trouble]
    worst, host = findings[0] if findings else None, frame.system[0]
    if worst:
        summary = worst.summary
    elif verdict.status == OK:
        summary = f"No trouble found; {caveats}." if caveats else "No trouble found."
    else:
        summary = describe_unknown(verdict)
    return MemberRow(
        key=name,
        name=name,
        status=UP,
        summary=summary,
        severity=worst.severity if worst else None,
        findings=len(findings) if verdict.status != UNKNOWN else None,
        vms=len(frame.vms) if frame.sample.reading(VMS).data else None,
        cpu_pct=host.cpu_pct,
        memory_used_bytes=host.memory_used_bytes,
        disk_ios_per_s=host.disk_ios_per_s,
        io_pressure_pct=host.io_pressure_pct,
        harm=worst.harm if worst else 0,
        verdict=verdict,
        caveats=caveats,
    )


def rank(row: MemberRow) -> tuple[int, int]:
    """Sorts the worst host first. A silent host ranks after critical findings, which are
    certain."""
    order = 0 if row.severity == CRITICAL else 1 if row.status == DOWN else 2 if row.severity else 3
    return order, -round(row.harm * 5)


def _row(key: Hashable, host: str, vm: VmRow, macs: Sequence[str], to: str | None) -> FleetVmRow:
    load = vm.cpu_pct, vm.steal_pct, vm.rss_bytes, vm.ios_per_s, vm.await_ms, vm.net_bytes_per_s
    addresses = ", ".join(macs) or None
    return FleetVmRow(key, vm.name, host, vm.key, to, addresses, vm.state, vm.finding, *load)


def derive_fleet_vms(frames: Mapping[str, Frame]) -> list[FleetVmRow]:
    """The two ends of a migration have the same name and MACs, and are merged into one row."""
    groups: dict[tuple[str, tuple[str, ...]], list[tuple[str, VmRow]]] = {}
    for host, frame in frames.items():
        for vm in frame.vms:
            groups.setdefault((name_of(vm.name), frame.macs_of(vm.key)), []).append((host, vm))
    rows = []
    for identity, ends in groups.items():
        target = None
        if len(ends) > 1:
            target = next((host for host, vm in ends if vm.state == _ARRIVING), None)
            staying = [end for end in ends if end[1].state not in (_ARRIVING, *_LEFT)]
            ends = staying or [end for end in ends if end[1].state in _LEFT] or ends
        for host, vm in ends:
            key = identity if len(ends) == 1 else (identity, host, vm.key)
            rows.append(_row(key, host, vm, identity[1], target))
    return rows
