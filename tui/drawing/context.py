"""What a view draws from: the frame, its history and the user's choices."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from vmtop.fields.field import Row, Table
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.formatting import format_duration
from vmtop.model.history import History, Point
from vmtop.model.verdict import NO_SAMPLES, Doubt
from vmtop.model.vms.rows import VmRow
from vmtop.playback.position import Position
from vmtop.recording.index import TimedMark
from vmtop.sample.core import OK, STARTING
from vmtop.sample.labels import key_of
from vmtop.tui.drawing import charts
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.lines import Block, Span, beside, shorten_middle, split
from vmtop.tui.drawing.table import Pane, order_rows
from vmtop.tui.drawing.time_axis import TimeAxis
from vmtop.tui.state import ViewState
from vmtop.tui.status import Status

Chart = tuple[str, str, str]  # Title, field and role.

MIN_CHART_WIDTH = 32


class Context:
    """The part that a host and a fleet have in common."""

    def __init__(self, state: ViewState, history: History, status: Status) -> None:
        self.state, self.history, self.status = state, history, status

    def ordered(
        self, pane: Pane, rows: Sequence[Row], filtered: bool = True, first: Sequence[object] = ()
    ) -> list[Row]:
        state = self.state
        text = state.filter if filtered and not state.vm else ""
        return order_rows(pane.adapted(state.config), rows, state.panes[pane.id], text, first)

    def listed(self, pane: Pane) -> list[Row]:
        """The pane's rows, as they were last ordered."""
        ordered = self.state.panes[pane.id].ordered
        return ordered[2] if ordered else []

    def selected(self, pane: Pane) -> Row | None:
        rows = self.listed(pane)
        return rows[self.state.panes[pane.id].index] if rows else None

    def pinned(self, pane: Pane) -> Row | None:
        """Return the selected row, and keep it selected, so that its chart survives a re-sort."""
        if row := self.selected(pane):
            self.state.panes[pane.id].selected = row.key
        return row


class DrawContext(Context):
    def __init__(
        self, position: Position, state: ViewState, timed_marks: Sequence[TimedMark], status: Status
    ) -> None:
        super().__init__(state, position.history, status)
        self.time_us, self.frame, self.timed_marks = position.time_us, position.frame, timed_marks
        self.verdict = position.verdict
        if status.stale_reason:
            self.verdict = self.verdict.with_doubts(Doubt(NO_SAMPLES, status.stale_reason))

    @cached_property
    def open_vm(self) -> VmRow | None:
        key = self.state.vm[0] if self.state.vm else None
        return next((vm for vm in self.frame.vms if vm.key == key), None) if key else None

    @property
    def vm(self) -> VmRow:
        """For the views of one VM, which are shown only while it runs."""
        assert self.open_vm
        return self.open_vm

    @cached_property
    def parties(self) -> dict[Hashable, Span]:
        """The VMs of the findings, by key. Each finding's first victim and its culprits lead."""
        tags: dict[Hashable, Span] = {}
        rows = [row for row in self.frame.findings if row.is_trouble]
        for row in rows:
            for label in row.victims[:1]:
                tags.setdefault(key_of(label), ("victim", row.severity))
            for key in filter(None, map(key_of, row.culprits)):
                tags.setdefault(key, ("culprit", "memory bold"))
        for row in rows:
            for label in row.victims:
                tags.setdefault(key_of(label), ("victim", row.severity))
        return tags

    def rows(
        self, pane: Pane, rows: Sequence[Row] | None = None, filtered: bool = True
    ) -> list[Row]:
        """The rows, filtered and sorted. They default to the frame's whole table."""
        rows = getattr(self.frame, pane.table.id) if rows is None else rows
        return self.ordered(pane, rows, filtered, tuple(self.parties) if pane.table is VMS else ())

    def rows_of_vm(self, pane: Pane) -> list[Row]:
        return self.rows(pane, of_vm(getattr(self.frame, pane.table.id), self.vm.key))

    def length_of(self, points: Sequence[Point]) -> str:
        first_us = points[0].time_us if points else self.time_us
        return format_duration((self.time_us - first_us) / 1e6 + self.frame.sample.interval_s)

    def chart(self, table: Table, row: Row, chart: Chart, width: int, height: int) -> Block:
        title, name, role = chart
        field, room = table[name], width - 2 - charts.SCALE_WIDTH
        axis = TimeAxis(self.history.points, room)
        series = self.history.series(table.id, row.key, name, len(axis.points))
        top = charts.ceiling_of(series, field, has_scale=True)
        area = charts.area(axis.stretched(series), room, height - 2, field, role, top)
        body = beside(charts.scale(field, top, height - 2), area)
        value = (f" {field.show(row)}", f"{charts.LEVEL_ROLES[field.level(row)]} bold")
        foot = axis.draw(self.frame, self.timed_marks, charts.SCALE_WIDTH)
        return box(body, width, height, [(title, f"{role} bold"), value], foot=foot)

    def charts(
        self, table: Table, row: Row, wanted: Sequence[Chart], width: int, height: int
    ) -> Block:
        """Draw as many charts as fit, side by side."""
        if height < 3:
            return []
        wanted = wanted[: max(1, width // MIN_CHART_WIDTH)]
        sized = zip(wanted, split(width, len(wanted)), strict=True)
        return beside(*(self.chart(table, row, chart, part, height) for chart, part in sized))

    def charts_of_selected(
        self, pane: Pane, wanted: Sequence[Chart], width: int, height: int
    ) -> Block:
        if (row := self.selected(pane)) is None:
            return []
        return self.chart_grid(pane.table, row, named_after(pane.table, row, wanted), width, height)

    def chart_grid(
        self, table: Table, row: Row, wanted: Sequence[Chart], width: int, height: int
    ) -> Block:
        """Draw the charts in two rows if the height allows."""
        if height < 10:
            return self.charts(table, row, wanted, width, height)
        across = min((len(wanted) + 1) // 2, max(1, width // MIN_CHART_WIDTH))
        upper, lower = split(height, 2)
        return [
            *self.charts(table, row, wanted[:across], width, upper),
            *self.charts(table, row, wanted[across : 2 * across], width, lower),
        ]

    def why_empty(self, source: str, otherwise: str) -> list[str]:
        row = next((row for row in self.frame.sources if row.name == source), None)
        if row is None or row.status == OK:
            return [otherwise]
        if row.status == STARTING:
            return ["Measuring…"]
        fix = [printable(f"Fix: {row.fix}")] if row.fix else []
        return [printable(f"{source} {row.status}: {row.detail}"), *fix]


def named_after(table: Table, row: Row, wanted: Sequence[Chart]) -> list[Chart]:
    name = shorten_middle(table.fields[0].show(row), 12)
    return [(f"{name} {title}", field, role) for title, field, role in wanted]


def of_vm(rows: Sequence[Row], key: Hashable) -> list[Row]:
    return [row for row in rows if row.key[0] == key]
