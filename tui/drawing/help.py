"""The text of the help: what applies to the current view, or whatever matches a search."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vmtop.fields.field import Field, Table
from vmtop.fields.tables import TABLES
from vmtop.tui.drawing.lines import Block, paragraph
from vmtop.tui.keys import KEYS

_MARKS = (
    ("! ~", "Before a name: a figure in the row is critical, or worth a look"),
    ("victim", "After a name: the VM suffers in a finding"),
    ("culprit", "After a name: the VM causes a finding"),
    ("- ·", "Unknown, in a table and in a chart; never the same as 0"),
    ("◆", "On a time axis: a finding began"),
)
_TERM_WIDTH = 14
Entry = tuple[str, str]


class Here(NamedTuple):
    """What the screen under the help shows."""

    column: Field | None  # The one that the focused table is sorted by.
    actions: Sequence[str]  # Those that the footer would offer.
    tables: Sequence[tuple[Table, Sequence[Field]]]


def _columns(fields: Iterable[Field]) -> list[Entry]:
    return [(field.title, field.help) for field in fields]


def _sections(here: Here, is_search: bool) -> Iterator[tuple[str, Sequence[Entry]]]:
    if here.column and not is_search:
        yield "The sorted column (< and > choose another)", _columns([here.column])
    keys = {key.action: (key.label, key.help) for key in KEYS}
    yield "Keys here", [keys.pop(action) for action in dict.fromkeys(here.actions)]
    for table, fields in () if is_search else here.tables:
        yield f"{table.title}: {table.help}", _columns(fields)
    yield "Marks", _MARKS
    yield "Other keys", list(keys.values())
    every = {table.id: table for table in (*(table for table, _ in here.tables), *TABLES.values())}
    for table in every.values() if is_search else ():
        yield table.title, _columns(table.fields)


def help_lines(here: Here, search: str, width: int) -> Block:
    words, lines = search.casefold().split(), Block()
    for title, entries in _sections(here, bool(words)):
        texts = (f"{title} {term} {text}".casefold() for term, text in entries)
        found = [e for e, text in zip(entries, texts, strict=True) if all(w in text for w in words)]
        if found:
            lines += paragraph(title.replace("`", ""), width, "accent bold")
            lines += [*(line for entry in found for line in _entry(*entry, width)), []]
    return lines[:-1] or paragraph("No key or column matches.", width)


def _entry(term: str, text: str, width: int) -> Block:
    lines = paragraph(text.replace("`", ""), width, "", indent=_TERM_WIDTH + 1)
    lines[0] = [(f" {term:<{_TERM_WIDTH}}", "bold"), (lines[0][0][0].lstrip(), "")]
    return lines
