"""How near each running VM is to its limit of open files, and for how long it has seemed hung."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.model.spans import Spans
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK, Sample
from vmtop.sample.health import OPEN_FILES, SPINS, Flow, Spin
from vmtop.sample.monitor import OverdueReport


class HealthRow(Struct, gc=False):
    key: str
    vm: str
    open_files: int | None = None
    file_limit: int | None = None
    files_pct: float | None = None
    spinning_s: float | None = None
    usual_requests_per_s: float | None = None
    usual_packets_per_s: float | None = None
    unreported_s: float | None = None


def usual_per_s(flow: Flow | None, vm: VmRow) -> float | None:
    """While it was watched and until it stopped; if it never moved then, over the VM's life."""
    if flow is None:
        return None
    return per(flow.watched, flow.active_ns, 1e9) if flow.watched else per(flow.total, vm.uptime_s)


def spinning_s(spin: Spin, now_ns: int) -> float:
    """For how long it has both spun and done nothing else."""
    stops_ns = (flow.still_since_ns for flow in (spin.requests, spin.packets) if flow)
    return max(now_ns - max((spin.since_ns, *stops_ns)), 0) / 1e9


def current_spins(spans: Spans, vms: list[VmRow]) -> Mapping[str, Spin]:
    """The source lags by a tick, so this leaves out the VMs that have gone back to work."""
    found = spans.latest(SPINS)
    if not (found and found.vms):
        return {}
    still = (vm.key for vm in vms if not (vm.ios_per_s or vm.tx_bytes_per_s))
    return {key: found.vms[key] for key in still if key in found.vms}


def overdue_report(spans: Spans, vm: VmRow) -> OverdueReport | None:
    monitor = spans.monitor_of(vm.key)
    if monitor is None or monitor.status != OK or vm.state != "running":
        return None
    return monitor.overdue_report


def age_s(report: OverdueReport, sample: Sample) -> float:
    return max(sample.wall_ns / 1e9 - report.reported_s, 0)


def derive_health(vms: list[VmRow], spans: Spans, sample: Sample) -> Iterator[HealthRow]:
    counts, spins = spans.latest(OPEN_FILES), current_spins(spans, vms)
    for vm in vms:
        row = HealthRow(vm.key, vm.name)
        if files := counts.vms.get(vm.key) if counts else None:
            row.open_files, row.file_limit = files.count, files.soft_limit
            row.files_pct = per(files.count, files.soft_limit, 100)
        if spin := spins.get(vm.key):
            row.spinning_s = spinning_s(spin, sample.time_ns)
            row.usual_requests_per_s = usual_per_s(spin.requests, vm)
            row.usual_packets_per_s = usual_per_s(spin.packets, vm)
        if report := overdue_report(spans, vm):
            row.unreported_s = age_s(report, sample)
        yield row
