"""Draws a table in a box. Only the rows on screen are formatted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vmtop.config.config import Config
from vmtop.fields.field import Field, Level, Row, Table
from vmtop.fields.tables import TABLES
from vmtop.fields.units import MILLISECONDS, UNKNOWN
from vmtop.model.history import History
from vmtop.themes.glyphs import CURSOR, FALLING, RISING
from vmtop.tui.state import PaneState
from vmtop.tui.widgets import columns
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES, sparkline
from vmtop.tui.widgets.columns import Column
from vmtop.tui.widgets.lines import (
    Block,
    Line,
    Span,
    cells,
    fit,
    paragraph,
    shorten,
    shorten_middle,
)

CHROME = 3  # Two borders and the column titles.
_MARKS = {Level.NORMAL: " ", Level.WARNING: "~", Level.CRITICAL: "!"}
_DIMMED = frozenset((UNKNOWN, "0", "0.0", "0.00"))
_MEASURED_ROWS = 100
_SENTENCES = ("text", "detail", "summary")  # Truncated at the end, not the middle.


@dataclass(frozen=True)
class Pane:
    id: str
    title: str
    role: str
    table: Table
    fields: Sequence[str] = ()  # Empty for all, by the table's own priorities.
    without: Sequence[str] = ()
    sparks: Sequence[str] = ()
    sort: str = ""
    follows: bool = False  # Until the user moves, the cursor stays on the last row.
    adaptable: bool = False  # Whether the config's columns and sort order apply.

    def adapted(self, config: Config) -> "Pane":
        """Apply the config's columns and sort order, unless the pane lists its own fields."""
        if self.fields or self.table.id not in TABLES:
            return self
        pane = replace(self, adaptable=True, sort=config.sort.get(self.table.id, self.sort))
        if chosen := config.columns.get(self.table.id):
            fields = tuple(dict.fromkeys((self.table.fields[0].id, *chosen)))
            return replace(pane, fields=fields, without=())
        return pane

    def sort_id(self, state: PaneState) -> str:
        return state.sort or self.sort or self.table.sort


@dataclass(frozen=True)
class DrawnPane:
    """The rows and columns that a pane last showed. Keys act on these."""

    pane: Pane
    rows: Sequence[Row]
    fields: list[Field]
    page_rows: int
    column_pages: int


def order_rows(
    pane: Pane, rows: Sequence[Row], state: PaneState, text: str, first: Sequence[object] = ()
) -> list[Row]:
    """Until the user chooses an order, rows whose keys are in `first` come first."""
    settings = (pane.sort_id(state), state.reverse, text.casefold(), () if state.sort else first)
    if state.ordered is None or state.ordered[0] is not rows or state.ordered[1] != settings:
        kept = [row for row in rows if pane.table.matches(row, settings[2])] if text else rows
        state.ordered = rows, settings, pane.table.sorted(kept, settings[0], settings[1])
        if ranks := {key: index for index, key in enumerate(settings[3])}:
            state.ordered[2].sort(key=lambda row: ranks.get(row.key, len(settings[3])))
    ordered = state.ordered[2]
    if state.selected is not None and not (
        state.index < len(ordered) and ordered[state.index].key == state.selected
    ):
        indexes = (index for index, row in enumerate(ordered) if row.key == state.selected)
        state.index = next(indexes, state.index)
    if pane.follows and state.selected is None:
        state.index = len(ordered)
    state.index = max(0, min(state.index, len(ordered) - 1))
    return ordered


def draw_table(
    pane: Pane,
    rows: Sequence[Row],
    state: PaneState,
    history: History,
    size: tuple[int, int],
    focused: bool,
    note: str,
    empty: Sequence[str],
) -> tuple[Block, DrawnPane]:
    width, height = size
    boxed = height > CHROME and width >= 8
    inner, page_rows = (width - 2, height - CHROME) if boxed else (width, max(height - 1, 1))
    state.top = min(max(state.top, state.index - page_rows + 1), state.index)
    state.top = max(0, min(state.top, len(rows) - page_rows))
    visible = rows[state.top : state.top + page_rows]
    gap, room = (2 if inner >= 110 or (pane.fields and inner >= 56) else 1), inner - 3
    measured = [*rows[:_MEASURED_ROWS], *visible]
    pages = columns.paginate(_columns(pane, measured, state, room), room, gap)
    state.column_page = min(state.column_page, len(pages) - 1)
    page = pages[state.column_page]
    columns.stretch(page, room, gap)
    content = [_heading(pane, page, state)]
    for index, row in enumerate(visible, state.top):
        content.append(_row(pane, page, row, history, inner, focused and index == state.index))
    if not rows:
        content = [line for text in empty for line in paragraph(text, inner) or [[]]]
    drawn = DrawnPane(pane, rows, [c.field for c in page if not c.spark], page_rows, len(pages))
    if not boxed:
        return [fit(line, width) for line in [*content, *[[]] * height][:height]], drawn
    notes = [note, _position(state, len(visible), len(rows))]
    if focused and rows and len(pages) > 1:
        notes.append(f"columns {state.column_page + 1}/{len(pages)} →")
    title = [(pane.title, f"{pane.role} bold")]
    border = f"{pane.role}:1" if focused else "faint"
    return box(content, width, height, title, "  ".join(filter(None, notes)), border), drawn


def _position(state: PaneState, shown: int, count: int) -> str:
    return f"{state.top + 1}-{state.top + shown} of {count:,}" if shown < count else ""


def _columns(pane: Pane, rows: Sequence[Row], state: PaneState, room: int) -> list[Column]:
    fields = [pane.table[name] for name in pane.fields] or pane.table.fields
    found = []
    for rank, field in enumerate(field for field in fields if field.id not in pane.without):
        if column := columns.measure(field, rows, field.id == pane.sort_id(state)):
            if pane.fields and column.priority:  # Listed fields rank from left to right.
                column.priority = rank // 2
            found.append(column)
    sparks = enumerate(pane.sparks)
    return found + [columns.spark_column(pane.table[name], rank, room) for rank, name in sparks]


def _aligned(text: str, column: Column) -> str:
    if column.field.unit.numeric and not column.spark:
        return text.rjust(column.width)
    text = (shorten if column.field.id in _SENTENCES else shorten_middle)(text, column.width)
    return text + " " * (column.width - cells(text))


def _heading(pane: Pane, page: list[Column], state: PaneState) -> Line:
    line = [("  ", "")]
    for column in page:
        title, role = column.field.title, "dim bold"
        if column.spark:
            title, role = f"{title} history" if column.width >= len(title) + 8 else title, "dim"
            title = title.rjust(column.width)
        elif column.field.id == pane.sort_id(state):
            arrow = FALLING if column.field.unit.numeric != state.reverse else RISING
            title = arrow + title if column.field.unit.numeric else title + arrow
            role = f"{pane.role} bold"
        line.append((" " * column.lead + _aligned(title, column), role))
    return line


def _cell(column: Column, row: Row, role: str = "") -> Span:
    text = column.field.show(row)
    role = role or ("dim" if text in _DIMMED else LEVEL_ROLES[column.field.level(row)])
    return " " * column.lead + _aligned(text, column), "warning" if text == "stale" else role


def _row(
    pane: Pane,
    page: list[Column],
    row: Row,
    history: History,
    width: int,
    selected: bool,
) -> Line:
    level = pane.table.level(row)
    line = [(CURSOR if selected else " ", pane.role), (_MARKS[level], LEVEL_ROLES[level])]
    for column in page:
        field = column.field
        if column.spark:
            series = history.series(pane.table.id, row.key, field.id, column.width)
            role = "disk" if field.unit is MILLISECONDS else pane.role
            line += [(" " * column.lead, ""), *sparkline(series, column.width, field, role)]
        elif column is page[0]:
            line.append(_cell(column, row, f"{LEVEL_ROLES[level]} bold"))
        elif field.write:
            line.append(_cell(column, row))
        else:
            if (cell := column.cells.get(value := getattr(row, field.id))) is None:
                cell = column.cells[value] = _cell(column, row)
            line.append(cell)
    return [(text, f"{role} selected") for text, role in fit(line, width)] if selected else line
