"""The Latency view: a heatmap and a histogram for any device or VM."""

from vmtop.fields.latency import LATENCIES
from vmtop.fields.text import printable
from vmtop.fields.units import RATE
from vmtop.model.frame import Frame
from vmtop.model.tracing import latency
from vmtop.model.tracing.latency import LatencyRow, Measured, combined, latency_row
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.state import ViewState
from vmtop.tui.widgets import grids
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.lines import Block, Line, beside, joined, paragraph
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("latency", "Latency", "disk", LATENCIES, without=("measure",))
TITLES = {
    latency.HOST: "queue and device",
    latency.QUEUE: "the host's queue",
    latency.DEVICE: "the device",
    latency.QEMU: "inside QEMU",
    latency.RUNQ: "waits for a CPU",
}
_FIGURES = ("min", "mean", "p50", "p90", "p99", "max", "deviation")
_MIN_CHART = 7


def _measures(state: ViewState, frame: Frame) -> list[str]:
    found = {measure for key, measure in frame.distributions if not state.vm or key == state.vm[0]}
    return [measure for measure in latency.MEASURES if measure in found] or [latency.HOST]


def measure_of(state: ViewState, frame: Frame) -> str:
    measures = _measures(state, frame)
    return state.measure if state.measure in measures else measures[0]


def next_measure(state: ViewState, frame: Frame) -> None:
    measures, pane = _measures(state, frame), state.panes[PANE.id]
    state.measure = measures[(measures.index(measure_of(state, frame)) + 1) % len(measures)]
    if isinstance(pane.selected, tuple):
        pane.selected = pane.selected[0], state.measure


def why_untraced(context: DrawContext, otherwise: str) -> list[str]:
    return context.why_empty("ftrace", otherwise)


def draw(context: DrawContext, width: int, height: int) -> Block:
    measure = measure_of(context.state, context.frame)
    rows = context.rows(PANE, [row for row in context.frame.latencies if row.measure == measure])
    selected = context.pinned(PANE, rows)
    table = min(CHROME + max(len(rows), 1), max(height * 2 // 5, CHROME + 1))
    below = height - table if selected and height - table >= _MIN_CHART else 0
    empty = why_untraced(context, "No request has been traced yet.")
    block = context.table(PANE, rows, width, height - below, empty, f"m: {TITLES[measure]}")
    return block + (distribution(context, selected, width, below) if selected and below else [])


def distribution(context: DrawContext, row: LatencyRow, width: int, height: int) -> Block:
    """Draw the heatmap, with a histogram and statistics over the same period."""
    role = "cpu" if row.measure == latency.RUNQ else "disk"
    title = [(printable(row.name), f"{role} bold"), (f" {TITLES[row.measure]}", "")]
    right = max(min(width // 4, 44), 12) if width >= 50 else 0
    left = width - 2 - right
    points = context.history.points[-max(left - grids.AXIS, 1) :]
    parts = context.history.distributions(row.key, len(points))
    whole = combined([part for part in parts if part])
    if whole is None or height < 5 or left <= grids.AXIS:
        return box(paragraph("None in the last samples.", width - 2), width, height, title)
    bands = grids.Bands(whole, height - 3)
    body = grids.heatmap(parts, bands, left, role)
    body = beside(body, grids.histogram(whole, bands, right, role)) if right else body
    summary = latency_row(row.key, Measured(row.name, False, row.source, 1, whole))
    note = f"{RATE.show(whole.size)} in {context.length_of(points)}, from {row.source}"
    return box([*body, _figures(summary, width - 3)], width, height, title, note)


def _figures(row: LatencyRow, width: int) -> Line:
    fields = [LATENCIES[f"{name}_ms"] for name in _FIGURES]
    parts = [[(f"{field.title} ", "dim"), (field.show(row), "bold")] for field in fields]
    return [(" ", ""), *joined(parts, width, "  " if width >= 84 else " ")]
