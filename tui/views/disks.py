"""The Disks view: `iostat -x` for every block device."""

from textual.app import ComposeResult

from vmtop.fields.disks import DISKS
from vmtop.fields.host import SYSTEM
from vmtop.fields.memory import WRITERS
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.parts import charts_of
from vmtop.tui.widgets.table import TablePane

PANE = Pane("disks", "Disks", "disk", DISKS)
WRITERS_PANE = Pane("writers", WRITERS.title, "disk", WRITERS)
_CHARTS = (
    ("IOPS", "ios_per_s", "disk"),
    ("await", "await_ms", "disk"),
    ("%util", "util_pct", "disk"),
    ("p99", "p99_ms", "disk"),
)


def compose() -> ComposeResult:
    yield TablePane(PANE, lambda c: Listing(c.rows(PANE), why_none(c), totals(c)), "main fit")
    yield TablePane(WRITERS_PANE, classes="fit optional")
    yield charts_of(PANE, _CHARTS)


def why_none(context: DrawContext) -> list[str]:
    return context.why_empty("diskstats", "This host has no block device.")


def totals(context: DrawContext) -> str:
    host = context.frame.system[0]
    iops, read, written = (
        SYSTEM[f"disk_{name}_per_s"].show(host) for name in ("ios", "read_bytes", "write_bytes")
    )
    return f"physical: {iops} IOPS  read {read}/s  write {written}/s"
