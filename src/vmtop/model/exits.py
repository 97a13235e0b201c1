"""A VM's exits, from the best source that has them."""

from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.spans import Spans
from vmtop.sample.exits import DEBUGFS, REASON_COUNTERS
from vmtop.sample.trace import VmExits

REMAINDER = "other"
USERSPACE = "userspace"
SAMPLED = "ftrace-sampled"
_PORT_REASONS = ("io", "IO_INSTRUCTION")

Rates = dict[str, float]


class ExitRow(Struct, gc=False):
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
    source: str = ""
    reasons: Rates = {}  # noqa: RUF012
    user_reasons: Rates = {}  # noqa: RUF012
    ports: Rates = {}  # noqa: RUF012


class _Counted(NamedTuple):
    source: str
    per_s: float
    reasons: Rates


def derive_exits(key: str, name: str, spans: Spans, vcpus_slept: bool) -> Exits:
    """No event from a vCPU that ran proves nothing: the tracepoint may be silent, or sampled."""
    traced, counted = _traced(key, spans), _from_debugfs(key, spans)
    if counted is None and traced.reasons:
        counted = _Counted(traced.source, sum(traced.reasons.values()), {})
    counted = counted or _from_monitor(key, spans)
    if vcpus_slept:
        return Exits(0.0, 0.0, counted.source if counted else "threads")
    per_s, source = (counted.per_s, counted.source) if counted else (None, USERSPACE)
    if per_s is not None and traced.reasons:
        scale = per_s / sum(traced.reasons.values())
        reasons = [(why, rate * scale, traced.source) for why, rate in traced.reasons.items()]
    else:
        reasons = _pieced_together(counted, traced.user_reasons)
    port = max(traced.ports, key=traced.ports.__getitem__, default=None)
    rows = tuple(
        ExitRow((key, why), name, why, rate, per(rate, per_s, 100), by, port if is_io else None)
        for why, rate, by in sorted(reasons, key=lambda reason: -reason[1])
        for is_io in [why in _PORT_REASONS]
        if rate > 0
    )
    user_per_s = sum(traced.user_reasons.values()) or None
    return Exits(per_s, user_per_s, source if counted or user_per_s else None, rows)


def _pieced_together(counted: _Counted | None, user: Rates) -> list[tuple[str, float, str]]:
    """KVM counts only some reasons, and some back ends not even those."""
    if counted is None:
        return [(why, rate, USERSPACE) for why, rate in user.items()]
    found = {why: (rate, counted.source) for why, rate in counted.reasons.items() if rate}
    found = {why: (user[why], USERSPACE) for why in ("io", "mmio") if why in user} | found
    explained = sum(rate for rate, _ in found.values())
    scale = min(1.0, counted.per_s / explained) if explained else 1.0
    reasons = [(why, rate * scale, source) for why, (rate, source) in found.items()]
    return [*reasons, (REMAINDER, counted.per_s - explained, counted.source)]


def _rates(before: dict[str, int], after: dict[str, int], seconds: float) -> Rates:
    grown = ((name, growth(before.get(name, 0), count)) for name, count in after.items())
    return {name: count / seconds for name, count in grown if count}


def _traced(key: str, spans: Spans) -> _Traced:
    span = spans.exit_trace
    if not (span and span.before and span.seconds and key in span.after.vms):
        return _Traced()
    a, b = span.before, span.after
    old, new = a.vms.get(key, VmExits()), b.vms[key]
    whole = b.open_ns - a.open_ns == b.covered_ns - a.covered_ns and b.lost == a.lost
    return _Traced(
        "ftrace" if whole else SAMPLED,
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


def _from_debugfs(key: str, spans: Spans) -> _Counted | None:
    span = spans.of(DEBUGFS)
    if not (span and span.before):
        return None
    return _from_counters(
        DEBUGFS.name, span.before.vms.get(key), span.after.vms.get(key), span.seconds
    )


def _from_monitor(key: str, spans: Spans) -> _Counted | None:
    monitor = spans.monitors.get(key)
    if not (monitor and (span := monitor.exits)):
        return None
    return _from_counters(monitor.source, span.before, span.after, span.seconds)
