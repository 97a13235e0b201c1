"""The Run queue view: how long VMs wait for a CPU, and which tasks held it."""

from textual.app import ComposeResult

from vmtop.fields.latency import CPU_HOLDERS, LATENCIES
from vmtop.model.tracing.latency import RUNQ
from vmtop.tui.drawing.context import DrawContext, of_vm
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views import latency
from vmtop.tui.widgets.table import TablePane

PANE = Pane("runq", "Waits for a CPU", "cpu", LATENCIES, without=("measure", "kind"))
HOLDERS_PANE = Pane("runq-holders", "Who had the CPU", "cpu", CPU_HOLDERS)


def compose() -> ComposeResult:
    yield TablePane(PANE, _waits, "fit")
    yield TablePane(HOLDERS_PANE, _holders)
    yield latency.heatmap_of(PANE, "heatmap spare")


def _waits(context: DrawContext) -> Listing:
    rows = context.rows(PANE, [row for row in context.frame.latencies if row.measure == RUNQ])
    return Listing(rows, latency.why_untraced(context, "No VM has waited for a CPU."))


def _holders(context: DrawContext) -> Listing:
    rows = of_vm(context.frame.cpu_holders, row.key[0]) if (row := context.pinned(PANE)) else []
    return Listing(context.rows(HOLDERS_PANE, rows), ["Nobody, in this interval."])
