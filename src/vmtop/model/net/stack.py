"""Drops in the host's network stack: connection tracking, and the receive backlog."""

from collections.abc import Mapping

from msgspec import Struct

from vmtop.model.counters import elapsed_ms, per, total
from vmtop.model.spans import Span
from vmtop.sample.net import Conntrack, Softnet


class NetStackRow(Struct, gc=False):
    key: str = "host"
    name: str = "host"
    conntrack_entries: int | None = None
    conntrack_max: int | None = None
    conntrack_pct: float | None = None
    conntrack_drops_per_s: float | None = None
    conntrack_early_drops_per_s: float | None = None
    conntrack_failed_inserts_per_s: float | None = None
    softnet_drops_per_s: float | None = None
    softnet_squeezes_per_s: float | None = None


def _rate(span: Span[Conntrack] | Span[Softnet], counter: str) -> float | None:
    """The sum over the CPUs that are in both readings. The counters wrap as milliseconds do."""
    old: Mapping[int, object] = span.before.cpus if span.before else {}
    steps = [
        elapsed_ms(getattr(old[cpu], counter), getattr(now, counter))
        for cpu, now in span.after.cpus.items()
        if cpu in old
    ]
    return per(total(steps), span.seconds) if steps else None


def derive_stack(conntrack: Span[Conntrack] | None, softnet: Span[Softnet] | None) -> NetStackRow:
    row = NetStackRow()
    if conntrack:
        row.conntrack_entries = conntrack.after.entries
        row.conntrack_max = conntrack.after.max_entries or None  # 0 means no limit.
        row.conntrack_pct = per(row.conntrack_entries, row.conntrack_max, 100)
        row.conntrack_drops_per_s = _rate(conntrack, "drops")
        row.conntrack_early_drops_per_s = _rate(conntrack, "early_drops")
        row.conntrack_failed_inserts_per_s = _rate(conntrack, "failed_inserts")
    if softnet:
        row.softnet_drops_per_s = _rate(softnet, "drops")
        row.softnet_squeezes_per_s = _rate(softnet, "squeezes")
    return row
