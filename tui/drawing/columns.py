"""Measures a table's columns, and splits them into pages that fit the width."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from vmtop.fields.field import Field, Row
from vmtop.fields.units import INTEGER
from vmtop.tui.drawing.lines import Span, cells

MAX_SPARK = 120


@dataclass(eq=False)
class Column:
    field: Field
    width: int
    full_width: int  # The width at which no value is truncated.
    priority: int
    spark: bool = False
    lead: int = 0  # Spaces before the column.
    cells: dict[object, Span] = dataclasses.field(default_factory=dict)  # Cache, by value.


def measure(field: Field, rows: Sequence[Row], is_sorted: bool) -> Column | None:
    """Size a column. Returns None for an optional one, such as VLAN, that is empty in all rows."""
    title = len(field.title) + is_sorted
    priority = 0 if is_sorted else field.priority
    if field.unit.numeric and field.unit is not INTEGER:  # Fixed width keeps columns still.
        width = max(title, field.width)
        return Column(field, width, width, priority)
    values = set(map(attrgetter(field.id), rows))
    if field.priority > 1 and not is_sorted and values <= {None}:
        return None
    texts = set(map(field.write, rows)) if field.write else map(field.unit.show, values)
    full = max([title, *map(cells, texts)])
    width = full if field.unit.numeric else min(full, max(field.width, title))
    return Column(field, width, full, priority)


def spark_column(field: Field, rank: int, room: int) -> Column:
    return Column(field, max(room // 11, len(field.title), 6), MAX_SPARK, 1 + 3 * rank, spark=True)


def paginate(columns: list[Column], width: int, gap: int) -> list[list[Column]]:
    """The first page has the columns that matter most. The first column is on every page."""
    first, rest = columns[0], sorted(columns[1:], key=lambda column: column.priority)
    if not first.field.unit.numeric:
        first.width = min(first.width, max(width // 3, 6))
    pages: list[list[Column]] = []
    while not pages or rest:
        page, room = [first], width - first.width
        while rest and (rest[0].width + gap <= room or len(page) == 1):
            page.append(rest.pop(0))
            room -= page[-1].width + gap
        rest = [column for column in rest if not column.spark]
        pages.append([column for column in columns if column in page])
    return pages


def stretch(page: list[Column], width: int, gap: int) -> None:
    """Give spare room to truncated text, and then to sparklines."""
    spare = width - sum(column.width + gap for column in page) + gap
    for left, column in itertools.pairwise(page):
        # A number ends at its column's right edge, and text begins at the left.
        cramped = (
            gap == 1 and spare > 0 and left.field.unit.numeric and not column.field.unit.numeric
        )
        column.lead = gap + cramped
        spare -= cramped
    for group in ([c for c in page if not c.spark], [c for c in page if c.spark]):
        growing = [column for column in group if column.width < column.full_width]
        for index, column in enumerate(growing):
            extra = min(column.full_width - column.width, max(spare, 0) // (len(growing) - index))
            column.width += extra
            spare -= extra
