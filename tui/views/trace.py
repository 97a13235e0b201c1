"""The Trace view: individual events of KVM, the block layer and QEMU, in time order."""

from textual.app import ComposeResult

from vmtop.fields.lines import TRACE
from vmtop.model.tracing.lines import LineRow
from vmtop.sample.core import OK, UNUSED
from vmtop.sample.lines import LINES
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.table import TablePane

PANE = Pane("trace", "Trace", "kvm", TRACE, follows=True)
SCROLLBACK = 10_000


def compose() -> ComposeResult:
    yield TablePane(PANE, _listing)


def _listing(context: DrawContext) -> Listing:
    lines: list[LineRow] = []
    for point in reversed(context.history.points):
        if len(lines) < SCROLLBACK:
            lines[:0] = point.lines
    reading = context.frame.sample.reading(LINES)
    empty = context.why_empty(LINES.name, "No event yet.")
    if reading.status == UNUSED and "switched off" not in reading.detail:
        empty = ["Events are read only while this view is open on a live host, or with --trace."]
    note = "" if reading.data is None else "~ sampled" if reading.data.sampled else "every event"
    note += "" if reading.data is None or reading.status == OK else ", but not QEMU's: see view 7"
    return Listing(context.rows(PANE, lines), empty, note)
