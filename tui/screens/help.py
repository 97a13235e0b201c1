"""The help screen: the keys, then the meaning of every column, the current view's first."""

from collections.abc import Sequence

from vmtop.fields.field import Table
from vmtop.fields.tables import TABLES
from vmtop.tui.keys import KEYS
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.lines import Block, beside, fill, paragraph

_MARKS = (
    ("! ~", "Before a name: a figure in the row is critical, or worth a look"),
    ("- ·", "Unknown, in a table and in a chart; never the same as 0"),
)
_TERM_WIDTH = 14


def help_lines(first: Sequence[Table], width: int) -> Block:
    inner = width - 2
    keys = [(key.label, key.help) for key in KEYS]
    across = 2 if inner >= 124 else 1
    half = -(-len(keys) // across)
    halves = [
        [line for entry in keys[start : start + half] for line in _entry(*entry, inner // across)]
        for start in range(0, len(keys), half)
    ]
    depth = max(map(len, halves))
    lines = [
        [(" Keys", "accent bold")],
        *beside(*(fill(h, inner // across, depth) for h in halves)),
    ]
    lines += [[], [(" Marks", "accent bold")]]
    lines += [line for entry in _MARKS for line in _entry(*entry, inner)]
    for table in {table.id: table for table in (*first, *TABLES.values())}.values():
        lines += [
            [],
            [(f" {table.title}", "accent bold")],
            *paragraph(table.help.replace("`", ""), inner),
        ]
        lines += [line for f in table.fields for line in _entry(f.title, f.help, inner)]
    return lines


def _entry(term: str, text: str, width: int) -> Block:
    lines = paragraph(text.replace("`", ""), width, "", indent=_TERM_WIDTH + 1)
    lines[0] = [(f" {term:<{_TERM_WIDTH}}", "bold"), (lines[0][0][0].lstrip(), "")]
    return lines


def page(first: Sequence[Table], state: ViewState, width: int, height: int) -> Block:
    lines = help_lines(first, width)
    top = state.help_top = max(0, min(state.help_top or 0, len(lines) - height + 2))
    note = f"↓ for the columns  Esc closes  {min(top + height - 2, len(lines))}/{len(lines)}"
    return box(lines[top:], width, height, [("Help", "accent bold")], note, "accent:1")
