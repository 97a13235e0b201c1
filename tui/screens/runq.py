"""The Run queue view: how long VMs wait for a CPU, and which tasks held it."""

from vmtop.fields.latency import CPU_HOLDERS, LATENCIES
from vmtop.model.tracing.latency import RUNQ
from vmtop.tui.screens import latency
from vmtop.tui.screens.draw_context import DrawContext, of_vm
from vmtop.tui.widgets.lines import Block, allocate
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("runq", "Waits for a CPU", "cpu", LATENCIES, without=("measure", "kind"))
HOLDERS_PANE = Pane("runq-holders", "Who had the CPU", "cpu", CPU_HOLDERS)


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE, [row for row in context.frame.latencies if row.measure == RUNQ])
    selected = context.pinned(PANE, rows)
    empty = latency.why_untraced(context, "No VM has waited for a CPU.")
    if selected is None:
        return context.table(PANE, rows, width, height, empty)
    holders = context.rows(HOLDERS_PANE, of_vm(context.frame.cpu_holders, selected.key[0]))
    minimum = [CHROME + 1, CHROME + 1, 10 if height >= 26 else height]
    top, middle, bottom = allocate(height, minimum, [CHROME + len(rows), CHROME + 7, height])
    return [
        *context.table(PANE, rows, width, top, empty),
        *context.table(HOLDERS_PANE, holders, width, middle, ["Nobody, in this interval."]),
        *(latency.distribution(context, selected, width, bottom) if bottom else []),
    ]
