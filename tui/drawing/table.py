"""Draws a table. Only the rows on screen are formatted."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from vmtop.config.config import Config
from vmtop.fields.field import Field, Level, Row, Table
from vmtop.fields.tables import TABLES
from vmtop.fields.units import MILLISECONDS, UNKNOWN
from vmtop.model.history import History, unpack
from vmtop.themes.glyphs import CURSOR, FALLING, RISING
from vmtop.tui.drawing import columns
from vmtop.tui.drawing.charts import LEVEL_ROLES, sparkline
from vmtop.tui.drawing.columns import Column
from vmtop.tui.drawing.lines import (
    Block,
    Line,
    Span,
    cells,
    fit,
    paragraph,
    shorten,
    shorten_middle,
)
from vmtop.tui.state import PaneState

_MARKS = {Level.NORMAL: " ", Level.WARNING: "~", Level.CRITICAL: "!"}
_DIMMED = frozenset((UNKNOWN, "0", "0.0", "0.00"))
_MEASURED_ROWS = 100
_SENTENCES = ("text", "detail", "summary", "why", "vms")  # Truncated at the end, not the middle.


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
    adapts: bool = False  # Whether the config may replace its own fields.
    adaptable: bool = False  # Whether the config's columns and sort order apply.

    def adapted(self, config: Config) -> "Pane":
        """Apply the config's columns and sort order, unless the pane lists its own fields."""
        if (self.fields and not self.adapts) or self.table.id not in TABLES:
            return self
        pane = replace(self, adaptable=True, sort=config.sort.get(self.table.id, self.sort))
        if chosen := config.columns.get(self.table.id):
            fields = tuple(dict.fromkeys((self.table.fields[0].id, *chosen)))
            return replace(pane, fields=fields, without=())
        return pane

    def sort_id(self, state: PaneState) -> str:
        return state.sort or self.sort or self.table.sort


class Listing(NamedTuple):
    """What a table shows of one frame."""

    rows: Sequence[Row]
    empty: Sequence[str] = ()  # Paragraphs that say why there are no rows.
    note: str = ""
    tags: Mapping[Hashable, Span] = {}  # A word after the name, by the row's key.
    pane: Pane | None = None  # If the title or the columns depend on the data.


class Headings(NamedTuple):
    """The columns that were drawn."""

    ends: Mapping[Field, int] = {}  # The cell after each.
    pages: int = 1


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
    listing: Listing,
    state: PaneState,
    history: History,
    size: tuple[int, int],
    focused: bool,
) -> tuple[Block, Headings]:
    """The headings, and the rows from `state.top` on."""
    (width, height), rows = size, listing.rows
    if not rows:
        return [line for text in listing.empty for line in paragraph(text, width)], Headings()
    visible = rows[state.top : state.top + max(height - 1, 1)]
    tag_width = max((len(text) + 1 for text, _ in listing.tags.values()), default=0)
    gap, room = (2 if width >= 110 or (pane.fields and width >= 56) else 1), width - 3 - tag_width
    measured = [*rows[:_MEASURED_ROWS], *visible]
    pages = columns.paginate(_columns(pane, measured, state, room), room, gap)
    state.column_page = min(state.column_page, len(pages) - 1)
    page = pages[state.column_page]
    columns.stretch(page, room, gap)
    heading = _heading(pane, page, state)
    heading.insert(2, (" " * tag_width, ""))
    block = [heading]
    layout = (width, tag_width, pane.role, [(c.field, c.width, c.lead, c.spark) for c in page])
    known = state.drawn[1] if state.drawn and state.drawn[0] == layout else {}
    inputs_of, drawn = _row_inputs(pane, page, history), dict[Hashable, Line]()
    for index, row in enumerate(visible, state.top):
        is_selected, tag = focused and index == state.index, listing.tags.get(row.key, ("", ""))
        if (line := known.get(inputs := (*inputs_of(row), is_selected, tag))) is None:
            line = _row(pane, page, row, inputs[0], is_selected)
            line.insert(3, (tag[0].rjust(tag_width), tag[1]))
            line = [(t, f"{r} selected") for t, r in fit(line, width)] if is_selected else line
        block.append(line)
        drawn[inputs] = line
    state.drawn = layout, drawn
    ends = itertools.accumulate((c.lead + c.width for c in page), initial=2 + tag_width)
    next(ends)
    shown = {c.field: end for c, end in zip(page, ends, strict=True) if not c.spark}
    return block[-height:], Headings(shown, len(pages))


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


def _row_inputs(
    pane: Pane, page: list[Column], history: History
) -> Callable[[Row], tuple[tuple[bytes, ...], object, object]]:
    """All that a row's line depends on, with the series of its sparklines first."""
    table, sparks = pane.table, [column for column in page if column.spark]
    values_of = attrgetter(*(field.id for field in (*table.judged, *(c.field for c in page))))
    writers = [column.field.write for column in page if column.field.write]
    return lambda row: (
        tuple([history.packed_series(table.id, row.key, c.field.id, c.width) for c in sparks]),
        values_of(row),
        tuple([write(row) for write in writers]),
    )


def _row(
    pane: Pane,
    page: list[Column],
    row: Row,
    sparks: Iterable[bytes],
    selected: bool,
) -> Line:
    level, each_series = pane.table.level(row), map(unpack, sparks)
    line = [(CURSOR if selected else " ", pane.role), (_MARKS[level], LEVEL_ROLES[level])]
    for column in page:
        field = column.field
        if column.spark:
            series = next(each_series)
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
    return line
