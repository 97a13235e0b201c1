"""The Disks view: `iostat -x` for every block device."""

from vmtop.fields.disks import DISKS
from vmtop.fields.host import SYSTEM
from vmtop.fields.memory import WRITERS
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("disks", "Disks", "disk", DISKS)
WRITERS_PANE = Pane("writers", WRITERS.title, "disk", WRITERS)
_MOST_WRITERS = 4
_CHARTS = (
    ("IOPS", "ios_per_s", "disk"),
    ("await", "await_ms", "disk"),
    ("%util", "util_pct", "disk"),
    ("p99", "p99_ms", "disk"),
)


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE)
    selected, writers = context.selected(PANE, rows), context.rows(WRITERS_PANE)
    below = CHROME + min(len(writers), _MOST_WRITERS) if writers else 0
    below = below if 2 * below <= height else 0
    height -= below
    charts = context.charts_below(DISKS, selected, _CHARTS, width, height, CHROME + len(rows))
    table = context.table(
        PANE, rows, width, height - len(charts), why_none(context), totals(context)
    )
    return table + context.table(WRITERS_PANE, writers, width, below, ()) + charts


def why_none(context: DrawContext) -> list[str]:
    return context.why_empty("diskstats", "This host has no block device.")


def totals(context: DrawContext) -> str:
    host = context.frame.system[0]
    iops, read, written = (
        SYSTEM[f"disk_{name}_per_s"].show(host) for name in ("ios", "read_bytes", "write_bytes")
    )
    return f"physical: {iops} IOPS  read {read}/s  write {written}/s"
