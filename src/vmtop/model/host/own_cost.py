"""vmtop's own CPU time, and the trace events that it lost."""

from vmtop.model.counters import growth, per
from vmtop.model.cpu.threads import NS_TO_PCT
from vmtop.model.host.system import HostRow
from vmtop.model.spans import Spans
from vmtop.sample.host import HOST
from vmtop.sample.lines import LINES
from vmtop.sample.trace import BPF


def add_own_cost(row: HostRow, spans: Spans) -> HostRow:
    host, bpf, lines = spans.of(HOST), spans.of(BPF), spans.of(LINES)
    if host and host.before:
        row.own_cpu_pct = per(
            growth(host.before.own_ns, host.after.own_ns), host.seconds, NS_TO_PCT
        )
    if bpf and bpf.before:
        spent_ns = growth(bpf.before.probes_ns, bpf.after.probes_ns)
        row.probes_cpu_pct = per(spent_ns, bpf.seconds, NS_TO_PCT)
    rates = [
        per(growth(span.before.lost, span.after.lost), span.seconds)
        for span in (*spans.traces.values(), lines)
        if span and span.before
    ]
    row.lost_events_per_s = sum(filter(None, rates), 0.0) if rates else None
    return row
