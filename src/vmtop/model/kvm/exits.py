"""A VM's exits, from the best source that has them."""

from typing import NamedTuple

from vmtop.model.counters import growth, per
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.kvm.exit_times import Cost, VmTimes, is_whole
from vmtop.model.spans import SAMPLED, Spans
from vmtop.sample.core import Source
from vmtop.sample.exits import DEBUGFS, PERF, REASON_COUNTERS, KvmCounters
from vmtop.sample.trace import VmExits

REMAINDER = "other"
USERSPACE = "userspace"
SAMPLING_ERROR = 0.5  # A remainder within this share of an estimate may be only its error.

Rates = dict[str, float]


class ExitRow(Cost):
    key: tuple[str, str]
    vm: str
    reason: str
    per_s: float
    share_pct: float | None
    source: str
    port: str | None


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


class _Counted(NamedTuple):
    source: str
    per_s: float
    reasons: Rates


def derive_exits(
    key: str, name: str, spans: Spans, vcpus: list[VcpuRow], vcpus_slept: bool
) -> Exits:
    """No event from a vCPU that ran proves nothing: the tracepoint may be silent, or sampled."""
    traced = _traced(key, spans)
    by_trace = _Counted(traced.source, sum(traced.reasons.values()), {}) if traced.reasons else None
    counted = (
        _from_kernel(DEBUGFS, key, spans)
        or (by_trace if not traced.source.endswith(SAMPLED) else None)
        or _from_monitor(key, spans)
        or _from_kernel(PERF, key, spans)
        or by_trace
    )
    if vcpus_slept:
        return Exits(0.0, 0.0, counted.source if counted else "threads")
    scale = 1.0
    if counted and by_trace:
        scale = counted.per_s / by_trace.per_s
        reasons = [(why, rate * scale, traced.source) for why, rate in traced.reasons.items()]
    else:
        reasons = _pieced_together(counted, traced)
    per_s = counted.per_s if counted else None
    port = max(traced.ports, key=traced.ports.__getitem__, default=None)
    rows = tuple(
        ExitRow((key, why), name, why, rate, per(rate, per_s, 100), source, _port(why, port))
        for why, rate, source in reasons
        if rate > 0
    )
    if rows and spans.exit_trace and key in spans.exit_trace.after.vms:
        times = VmTimes(spans.exit_trace, key, {vcpu.tid: vcpu for vcpu in vcpus}, scale)
        for row in rows:
            times.fill(row, row.reason)
    user_per_s = sum(traced.user_reasons.values()) or None
    if counted:
        return Exits(per_s, user_per_s, counted.source, rows)
    return Exits(None, user_per_s, USERSPACE if user_per_s else None, rows)


def _port(reason: str, port: str | None) -> str | None:
    return port if reason in ("io", "IO_INSTRUCTION") else None


def _pieced_together(counted: _Counted | None, traced: _Traced) -> list[tuple[str, float, str]]:
    """KVM counts only some reasons, and some back ends not even those."""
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


def _traced(key: str, spans: Spans) -> _Traced:
    span = spans.exit_trace
    if not (span and key in span.after.vms):
        return _Traced("", {}, {}, {})
    old, new = span.before.vms.get(key, VmExits()), span.after.vms[key]
    return _Traced(
        span.label(not is_whole(span)),
        _rates(old.reasons, new.reasons, span.seconds),
        _rates(old.user_reasons, new.user_reasons, span.seconds),
        _rates(old.ports, new.ports, span.seconds),
    )


def _from_counters(
    source: str, before: dict[str, int] | None, after: dict[str, int] | None, seconds: float | None
) -> _Counted | None:
    if not (before and after and seconds):
        return None
    exits = growth(before.get("exits"), after.get("exits"))
    if exits is None:
        return None
    rates = _rates(before, after, seconds)
    reasons = {why: rates[name] for name, why in REASON_COUNTERS.items() if name in rates}
    return _Counted(source, exits / seconds, reasons)


def _from_kernel(source: Source[KvmCounters], key: str, spans: Spans) -> _Counted | None:
    span = spans.of(source)
    if not (span and span.before):
        return None
    return _from_counters(
        source.name, span.before.vms.get(key), span.after.vms.get(key), span.seconds
    )


def _from_monitor(key: str, spans: Spans) -> _Counted | None:
    monitor = spans.monitors.get(key)
    if not (monitor and (span := monitor.exits)):
        return None
    return _from_counters(monitor.source, span.before, span.after, span.seconds)
