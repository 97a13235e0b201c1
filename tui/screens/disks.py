"""The Disks view: `iostat -x` for every block device."""

from vmtop.fields.disks import DISKS
from vmtop.fields.host import SYSTEM
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("disks", "Disks", "disk", DISKS)
_CHARTS = (
    ("IOPS", "ios_per_s", "disk"),
    ("await", "await_ms", "disk"),
    ("%util", "util_pct", "disk"),
    ("p99", "p99_ms", "disk"),
)


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE)
    selected = context.selected(PANE, rows)
    charts = context.charts_below(DISKS, selected, _CHARTS, width, height, CHROME + len(rows))
    table = context.table(
        PANE, rows, width, height - len(charts), why_none(context), totals(context)
    )
    return table + charts


def why_none(context: DrawContext) -> list[str]:
    return context.why_empty("diskstats", "This host has no block device.")


def totals(context: DrawContext) -> str:
    host = context.frame.system[0]
    iops, read, written = (
        SYSTEM[f"disk_{name}_per_s"].show(host) for name in ("ios", "read_bytes", "write_bytes")
    )
    return f"physical: {iops} IOPS  read {read}/s  write {written}/s"
