"""Parts that several views have."""

from collections.abc import Sequence

from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model.vms.rows import VmRow
from vmtop.tui.drawing.charts import LEVEL_ROLES
from vmtop.tui.drawing.context import Chart
from vmtop.tui.drawing.lines import Line
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane


def charts_of(pane: Pane, charts: Sequence[Chart]) -> Picture:
    """Charts of the pane's selected row."""
    return Picture(
        lambda context, *size: context.charts_of_selected(pane, charts, *size),
        lambda context, _: None if context.selected(pane) else 0,
        classes="charts spare",
    )


def table_of(pane: Pane, source: str, if_empty: str, classes: str = "") -> TablePane:
    """A whole table of the frame. An empty one says so, or what is wrong with its source."""
    return TablePane(pane, lambda c: Listing(c.rows(pane), c.why_empty(source, if_empty)), classes)


def table_of_vm(pane: Pane, if_empty: str, classes: str = "") -> TablePane:
    return TablePane(pane, lambda context: Listing(context.rows_of_vm(pane), [if_empty]), classes)


def title_of(vm: VmRow) -> Line:
    role = LEVEL_ROLES[VMS["state"].level(vm)] or "ok"
    words = ": ".join(filter(None, (vm.state, vm.state_reason)))
    return [(printable(vm.name), "accent bold"), (printable(words and f" {words}"), role)]
