"""The Latency view: a heatmap and a histogram for any device or VM."""

import itertools
import operator

from textual.app import ComposeResult

from vmtop.fields.latency import LATENCIES
from vmtop.fields.text import printable
from vmtop.fields.units import RATE
from vmtop.model.frame import Frame
from vmtop.model.tracing import latency
from vmtop.model.tracing.latency import LatencyRow, Measured, combined, latency_row
from vmtop.tui.drawing import grids
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, Line, beside, joined, paragraph
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.drawing.time_axis import TimeAxis
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane

PANE = Pane("latency", "Latency", "disk", LATENCIES, without=("measure",))
TITLES = {
    latency.HOST: "queue and device",
    latency.QUEUE: "the host's queue",
    latency.DEVICE: "the device",
    latency.QEMU: "inside QEMU",
    latency.RUNQ: "waits for a CPU",
}
_FIGURES = ("min", "mean", "p50", "p90", "p99", "max", "deviation")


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


def compose() -> ComposeResult:
    yield TablePane(PANE, _listing, "fit")
    yield heatmap_of(PANE, "heatmap")


def _listing(context: DrawContext) -> Listing:
    measure = measure_of(context.state, context.frame)
    rows = context.rows(PANE, [row for row in context.frame.latencies if row.measure == measure])
    empty = why_untraced(context, "No request has been traced yet.")
    return Listing(rows, empty, f"m: {TITLES[measure]}")


def heatmap_of(pane: Pane, classes: str) -> Picture:
    def draw(context: DrawContext, width: int, height: int) -> Block:
        return distribution(context, row, width, height) if (row := context.selected(pane)) else []

    return Picture(draw, lambda context, _: None if context.pinned(pane) else 0, classes=classes)


def distribution(context: DrawContext, row: LatencyRow, width: int, height: int) -> Block:
    """Draw the heatmap, with a histogram and statistics over the same period."""
    role = "cpu" if row.measure == latency.RUNQ else "disk"
    title = [(printable(row.name), f"{role} bold"), (f" {TITLES[row.measure]}", "")]
    right = max(min(width // 4, 44), 12) if width >= 50 else 0
    left = width - 2 - right
    parts = context.history.distributions(row.key, left - grids.AXIS)
    parts = list(itertools.dropwhile(operator.not_, parts))
    axis = TimeAxis(context.history.points[-len(parts) :], left - grids.AXIS)
    whole = combined([part for part in parts if part])
    if whole is None or height < 5 or left <= grids.AXIS:
        return box(paragraph("None in the last samples.", width - 2), width, height, title)
    bands = grids.Bands(whole, height - 3)
    body = grids.heatmap(axis.stretched(parts), bands, left, role)
    body = beside(body, grids.histogram(whole, bands, right, role)) if right else body
    summary = latency_row(row.key, Measured(row.name, False, row.source, 1, whole))
    note = f"{RATE.show(whole.size)} in {context.length_of(axis.points)}, from {row.source}"
    foot = [*axis.draw(context.frame, context.timed_marks, grids.AXIS), ("─" * right, "faint")]
    return box([_figures(summary, width - 3), *body], width, height, title, note, foot=foot)


def _figures(row: LatencyRow, width: int) -> Line:
    fields = [LATENCIES[f"{name}_ms"] for name in _FIGURES]
    parts = [[(f"{field.title} ", "dim"), (field.show(row), "bold")] for field in fields]
    return [(" ", ""), *joined(parts, width, "  " if width >= 84 else " ")]
