"""Parts that several views have."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model.vms.rows import VmRow
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.charts import LEVEL_ROLES
from vmtop.tui.drawing.context import Chart, DrawContext
from vmtop.tui.drawing.lines import Block, Line
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane


class Framed(NamedTuple):
    title: Line
    lines: Block
    note: str = ""


def framed_text(
    content: Callable[[DrawContext, int], Framed | None],
    id: str | None = None,
    classes: str = "fit",
) -> Picture:
    """Lines in a box that is as high as they are. `content` gets the width inside the box."""

    def draw(context: DrawContext, width: int, height: int) -> Block:
        if (framed := content(context, width - 2)) is None:
            return []
        hidden = len(framed.lines) + 2 - height
        more = f" {hidden} more line{'s' * (hidden > 1)} "
        foot = [("─" * (width - 3 - len(more)), "faint"), (more, "dim"), ("─", "faint")]
        return box(
            framed.lines,
            width,
            height,
            framed.title,
            framed.note,
            foot=foot if hidden > 0 else None,
        )

    def wanted(context: DrawContext, width: int) -> int:
        return len(framed.lines) + 2 if (framed := content(context, width - 2)) else 0

    return Picture(draw, wanted, id, classes)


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
