"""Draws labelled values, one on each line."""

from collections.abc import Sequence

from vmtop.fields.field import Row, Table
from vmtop.tui.drawing.charts import LEVEL_ROLES
from vmtop.tui.drawing.lines import Block, Line, cells, shorten_middle, width_of

Fact = tuple[str, Line]


def phrase(table: Table, row: Row, *parts: tuple[str, str]) -> Line:
    """Each part is a template with {} and a field id. Unknown ones after the first are omitted."""
    line: Line = []
    for index, (text, name) in enumerate(parts):
        field, (before, _, after) = table[name], text.partition("{}")
        if not index or getattr(row, name) is not None:
            role = LEVEL_ROLES[field.level(row)]
            line += [(before, "dim"), (field.show(row), f"{role} bold"), (after, "dim")]
    return line


def _shortened(line: Line, width: int) -> Line:
    """Fit a line by shortening its longest span, which is usually a path."""
    excess = width_of(line) - width
    if excess <= 0:
        return line
    longest = max(line, key=lambda span: cells(span[0]))
    short = shorten_middle(longest[0], max(cells(longest[0]) - excess, 16)), longest[1]
    return [short if span is longest else span for span in line]


def fact_list(facts: Sequence[Fact], width: int) -> Block:
    indent = max((len(label) for label, _ in facts), default=0) + 2
    return [
        [(f" {label:<{indent}}", "dim"), *_shortened(line, width - indent - 2)]
        for label, line in facts
    ]
