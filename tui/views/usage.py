"""The views of what else runs on the host, and of whether it is oversold."""

from textual.app import ComposeResult

from vmtop.fields.units import BYTES
from vmtop.fields.usage import CAPACITY, CORES, MEMORY_NODES, PROCESSES, VM_GROUPS, VM_PRESSURE
from vmtop.model.host.usage import NodeRow
from vmtop.sample.core import MISSING, UNUSED
from vmtop.sample.usage import USAGE
from vmtop.themes.glyphs import EMPTY, FILLED
from vmtop.tui.drawing.charts import meter
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, Line, joined
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views import vms
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import Framed, TextPane

NEED_USAGE = ("cores", "processes")  # The views for which the agent must read more.
CORES_PANE = Pane("cores", CORES.title, "cpu", CORES)
PROCESSES_PANE = Pane("processes", PROCESSES.title, "cpu", PROCESSES)
NODES_PANE = Pane("memory-nodes", MEMORY_NODES.title, "memory", MEMORY_NODES)
CAPACITY_PANE = Pane(
    "capacity", CAPACITY.title, "accent", CAPACITY, without=("unit", "known_promised")
)
PRESSURE_PANE = Pane("pressure", "Who causes and who suffers pressure", "cpu", VM_PRESSURE)
GROUPS_PANE = Pane("groups", "Totals by project and manager", "net", VM_GROUPS)
_CORE_WIDTH = 19
_SHARES = (
    ("guests", "guest_bytes", "memory"),
    ("huge", "hugetlb_bytes", "net"),
    ("ARC", "arc_bytes", "kvm"),
    ("cache", "cache_bytes", "disk"),
    ("other", "other_bytes", "warning"),
)


def _table(pane: Pane, classes: str = "") -> TablePane:
    def listing(context: DrawContext) -> Listing:
        empty = context.why_empty(USAGE.name, "Measuring…")
        is_absent = context.frame.sample.reading(USAGE).status in (UNUSED, MISSING)
        if context.status.timeline and is_absent:
            empty = ["It was not recorded: it is read only while this view is open on a live host."]
        return Listing(
            context.rows(pane), empty, tags=context.parties if pane is PROCESSES_PANE else {}
        )

    return TablePane(pane, listing, classes)


def compose_cores() -> ComposeResult:
    yield _table(CORES_PANE, "main fit")
    yield TextPane(_meters, "core-meters", "fit")


def _meters(context: DrawContext, width: int) -> Framed | None:
    cells = [
        [
            (f"{row.core:>4} ", "dim"),
            *meter((row.busy_pct or 0) / 100, _CORE_WIDTH - 10),
            (f"{'-' if row.busy_pct is None else f'{row.busy_pct:.0f}%':>5}", ""),
        ]
        for row in context.frame.cores
    ]
    across = max(width // _CORE_WIDTH, 1)
    lines = [joined(cells[n : n + across], width, "") for n in range(0, len(cells), across)]
    return Framed([("Every core", "cpu bold")], lines) if lines else None


def compose_processes() -> ComposeResult:
    yield _table(PROCESSES_PANE)
    yield _table(NODES_PANE, "fit")
    yield Picture(
        _memory_bar, lambda context, _: 2 * bool(context.selected(NODES_PANE)), classes="fit"
    )


def _memory_bar(context: DrawContext, width: int, _: int) -> Block:
    row: NodeRow | None = context.selected(NODES_PANE)
    if row is None or not row.total_bytes:
        return []
    bar: Line = [(" ", "")]
    legend, room, drawn, taken = [[(f" {row.name}:", "bold")]], width - 2, 0, 0
    for label, name, role in _SHARES:
        if size := getattr(row, name):
            taken += size
            cells = min(round(room * taken / row.total_bytes), room) - drawn
            drawn += cells
            bar.append((FILLED * cells, role))
            legend.append([(f"{FILLED} ", role), (f"{label} {BYTES.show(size)}", "dim")])
    return [[*bar, (EMPTY * (room - drawn), "faint")], joined(legend, width)]


def compose_capacity() -> ComposeResult:
    yield TablePane(CAPACITY_PANE, classes="fit", least_rows=3)
    yield vms.table(PRESSURE_PANE, least_rows=3)
    yield TablePane(GROUPS_PANE, classes="fit optional")
