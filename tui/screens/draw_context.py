"""`DrawContext`: the frame, history and state that a view draws, with table and chart helpers."""

from collections.abc import Hashable, Sequence

from vmtop.fields.field import Row, Table
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.formatting import format_duration
from vmtop.model.history import Point
from vmtop.playback.position import Position
from vmtop.recording.index import TimedMark
from vmtop.sample.core import OK, STARTING
from vmtop.sample.labels import key_of
from vmtop.tui.screens.panes import Panes
from vmtop.tui.state import ViewState
from vmtop.tui.widgets import charts
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.lines import Block, beside, shorten_middle, split
from vmtop.tui.widgets.table import Pane

Chart = tuple[str, str, str]  # Title, field and role.

MIN_CHART_WIDTH = 32


class DrawContext(Panes):
    def __init__(
        self, position: Position, state: ViewState, timed_marks: Sequence[TimedMark]
    ) -> None:
        super().__init__(state, position.history)
        self.time_us, self.frame, self.timed_marks = position.time_us, position.frame, timed_marks
        self.verdict = position.verdict

    def rows(
        self, pane: Pane, rows: Sequence[Row] | None = None, filtered: bool = True
    ) -> list[Row]:
        """The rows, filtered and sorted. They default to the frame's whole table."""
        rows = getattr(self.frame, pane.table.id) if rows is None else rows
        victims = (
            key_of(label) for row in self.frame.findings if row.is_trouble for label in row.victims
        )
        first = tuple(dict.fromkeys(victims)) if pane.table is VMS else ()
        return self.ordered(pane, rows, filtered, first)

    def selected(self, pane: Pane, rows: Sequence[Row]) -> Row | None:
        return rows[self.state.panes[pane.id].index] if rows else None

    def pinned(self, pane: Pane, rows: Sequence[Row]) -> Row | None:
        """Return the selected row, and keep it selected, so that its chart survives a re-sort."""
        if row := self.selected(pane, rows):
            self.state.panes[pane.id].selected = row.key
        return row

    def length_of(self, points: Sequence[Point]) -> str:
        first_us = points[0].time_us if points else self.time_us
        return format_duration((self.time_us - first_us) / 1e6 + self.frame.sample.interval_s)

    def chart(
        self, table: Table, row: Row, chart: Chart, width: int, height: int, top: float = 0
    ) -> Block:
        title, name, role = chart
        field, key = table[name], row.key
        series = self.history.series(table.id, key, name, width - 2)
        top = top or charts.ceiling_of(series, field)
        body = charts.area(series, width - 2, height - 2, field, role, top)
        value = (f" {field.show(row)}", f"{charts.LEVEL_ROLES[field.level(row)]} bold")
        note = f"top {field.unit.show(top)}"
        return box(body, width, height, [(title, f"{role} bold"), value], note)

    def charts(
        self, table: Table, row: Row, wanted: Sequence[Chart], width: int, height: int
    ) -> Block:
        """Draw as many charts as fit, side by side."""
        if height < 3:
            return []
        wanted = wanted[: max(1, width // MIN_CHART_WIDTH)]
        sized = zip(wanted, split(width, len(wanted)), strict=True)
        return beside(*(self.chart(table, row, chart, part, height) for chart, part in sized))

    def charts_below(
        self,
        table: Table,
        row: Row | None,
        wanted: Sequence[Chart],
        width: int,
        height: int,
        table_height: int,
    ) -> Block:
        """Draw charts of the selected row in the space that its table leaves. On a tall screen
        they get at least a quarter of the height."""
        room = min(max(height - table_height, height // 4 if height >= 30 else 0), height * 2 // 3)
        if row is None or room < 5:
            return []
        return self.chart_grid(table, row, named_after(table, row, wanted), width, room)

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
