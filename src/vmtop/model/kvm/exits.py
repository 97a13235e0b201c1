"""A VM's exits, from the best source that has them."""

from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.kvm.devices import device_at_port
from vmtop.model.kvm.exit_times import Cost, VmTimes, VmTrace, traces_by_vm
from vmtop.model.kvm.mmio import split_mmio
from vmtop.model.spans import SAMPLED, Change, Span, Spans, change_of, changes_by_key
from vmtop.sample.exits import (
    DEBUGFS,
    PERF,
    PORT_IO,
    REASON_COUNTERS,
    REMAINDER,
    KvmCounters,
    PciRegion,
)

USERSPACE = "userspace"
SAMPLING_ERROR = 0.5  # A remainder below this share of an estimate may be sampling error.

Counters = dict[str, int]
Rates = dict[str, float]


class ExitRow(Cost):
    key: tuple[str, str]
    vm: str
    reason: str
    per_s: float
    share_pct: float | None
    source: str
    port: str | None
    mmio_per_s: float | None = None
    user_mmio_per_s: float = 0.0  # The part of that which QEMU handles.
    address: str | None = None
    device: str | None = None


class Exits(NamedTuple):
    per_s: float | None = None
    user_per_s: float | None = None
    source: str | None = None
    rows: tuple[ExitRow, ...] = ()


class _Traced(NamedTuple):
    source: str
    reasons: Rates
    user_reasons: Rates
    ports: Rates
    addresses: Rates


class _Counted(NamedTuple):
    source: str
    per_s: float
    reasons: Rates


class ExitInputs(Struct, frozen=True, gc=False):
    """One VM's exit counters, from each source that has them."""

    debugfs: Change[Counters] | None = None
    perf: Change[Counters] | None = None
    monitor_source: str = ""
    monitor: Change[Counters] | None = None
    trace: VmTrace | None = None
    pci_regions: tuple[PciRegion, ...] = ()


def gather_exits(spans: Spans) -> dict[str, ExitInputs]:
    debugfs, perf = _kernel_counters(spans.of(DEBUGFS)), _kernel_counters(spans.of(PERF))
    traces = traces_by_vm(spans.exit_trace)
    monitors = {key: each for key, each in spans.monitors.items() if each.exits}
    return {
        key: ExitInputs(
            debugfs.get(key),
            perf.get(key),
            monitors[key].source if key in monitors else "",
            change_of(monitors[key].exits) if key in monitors else None,
            traces.get(key),
            monitor.pci_regions if (monitor := spans.monitor_of(key)) else (),
        )
        for key in {*debugfs, *perf, *traces, *monitors}
    }


def _kernel_counters(span: Span[KvmCounters] | None) -> dict[str, Change[Counters]]:
    if span is None or span.before is None:
        return {}
    return changes_by_key(span.before.vms, span.after.vms, span.seconds)


def derive_exits(
    key: str, name: str, inputs: ExitInputs, vcpus: list[VcpuRow], vcpus_slept: bool
) -> Exits:
    """A vCPU that ran without events may still have had exits: the tracepoint may be silent, or
    sampled."""
    traced = _traced(inputs.trace)
    by_trace = _Counted(traced.source, sum(traced.reasons.values()), {}) if traced.reasons else None
    counted = (
        _from_counters(DEBUGFS.name, inputs.debugfs)
        or (by_trace if not traced.source.endswith(SAMPLED) else None)
        or _from_counters(inputs.monitor_source, inputs.monitor)
        or _from_counters(PERF.name, inputs.perf)
        or by_trace
    )
    if vcpus_slept:
        return Exits(0.0, 0.0, counted.source if counted else "threads")
    scale = 1.0
    if counted and by_trace:
        scale = counted.per_s / by_trace.per_s
        reasons = [(why, rate * scale, traced.source) for why, rate in traced.reasons.items()]
    else:
        reasons = _combine_reasons(counted, traced)
    per_s = counted.per_s if counted else None
    port = max(traced.ports, key=traced.ports.__getitem__, default=None)
    rows = tuple(
        ExitRow((key, why), name, why, rate, per(rate, per_s, 100), source, _port(why, port))
        for why, rate, source in reasons
        if rate > 0
    )
    _add_devices(rows, traced, scale, inputs.pci_regions)
    if rows and inputs.trace:
        times = VmTimes(inputs.trace, {vcpu.tid: vcpu for vcpu in vcpus}, scale)
        for row in rows:
            times.fill(row, row.reason)
    user_per_s = sum(traced.user_reasons.values()) or None
    if counted:
        return Exits(per_s, user_per_s, counted.source, rows)
    return Exits(None, user_per_s, USERSPACE if user_per_s else None, rows)


def _port(reason: str, port: str | None) -> str | None:
    return port if reason in PORT_IO else None


def _add_devices(
    rows: tuple[ExitRow, ...], traced: _Traced, scale: float, regions: tuple[PciRegion, ...]
) -> None:
    addresses = {address: rate * scale for address, rate in traced.addresses.items()}
    user_per_s = traced.user_reasons.get("mmio", 0) * scale
    mmio = split_mmio({row.reason: row.per_s for row in rows}, addresses, user_per_s, regions)
    for row in rows:
        if row.reason in mmio:
            row.mmio_per_s, row.user_mmio_per_s, row.address, row.device = mmio[row.reason]
        elif row.port:
            row.device = device_at_port(row.port)


def _combine_reasons(counted: _Counted | None, traced: _Traced) -> list[tuple[str, float, str]]:
    """Combines KVM's per-reason counters with traced userspace exits.

    KVM counts only some reasons, and some back ends count none.
    """
    sampled = traced.source.endswith(SAMPLED)
    source = USERSPACE + SAMPLED if sampled else USERSPACE
    user = {why: (rate, source) for why, rate in traced.user_reasons.items()}
    if counted is None:
        return [(why, *found) for why, found in user.items()]
    own = {why: (rate, counted.source) for why, rate in counted.reasons.items()}
    borrowed = {why: user[why] for why in ("io", "mmio") if why in user and why not in own}
    explained = sum(rate for rate, _ in (own | borrowed).values())
    scale = min(1.0, counted.per_s / explained) if explained else 1.0
    reasons = [(why, rate * scale, by) for why, (rate, by) in (own | borrowed).items()]
    doubt = SAMPLING_ERROR * sum(rate for rate, _ in borrowed.values()) if sampled else 0.0
    remainder = counted.per_s - explained
    return [*reasons, (REMAINDER, remainder if remainder > doubt else 0.0, counted.source)]


def _rates(before: dict[str, int], after: dict[str, int], seconds: float) -> Rates:
    grown = ((name, growth(before.get(name, 0), count)) for name, count in after.items())
    return {name: count / seconds for name, count in grown if count}


def _traced(trace: VmTrace | None) -> _Traced:
    if trace is None:
        return _Traced("", {}, {}, {}, {})
    old, new = trace.before, trace.after
    return _Traced(
        trace.source,
        _rates(old.reasons, new.reasons, trace.seconds),
        _rates(old.user_reasons, new.user_reasons, trace.seconds),
        _rates(old.ports, new.ports, trace.seconds),
        _rates(old.addresses, new.addresses, trace.seconds),
    )


def _from_counters(source: str, counters: Change[Counters] | None) -> _Counted | None:
    if not (counters and counters.before and counters.seconds):
        return None
    before, after, seconds = counters.before, counters.after, counters.seconds
    exits = growth(before.get("exits"), after.get("exits"))
    if exits is None:
        return None
    rates = _rates(before, after, seconds)
    reasons = {why: rates[name] for name, why in REASON_COUNTERS.items() if name in rates}
    return _Counted(source, exits / seconds, reasons)
