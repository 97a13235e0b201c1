"""Lines of text with style roles, and their layout. Text is never parsed as markup."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from vmtop.themes.glyphs import ELLIPSIS

Span = tuple[str, str]  # Text and role.
Line = list[Span]
Block = list[Line]
Styled = Span | Segment

_NARROW = re.compile("[ -~·…←-↓─-▼]*").fullmatch  # One cell wide; covers most text.


def cells(text: str) -> int:
    return len(text) if text.isascii() or _NARROW(text) else cell_len(text)


def width_of(line: Line) -> int:
    whole = "".join([text for text, _ in line])
    return len(whole) if _NARROW(whole) else sum([cells(text) for text, _ in line])


def shorten(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    return set_cell_size(text, width - 1) + ELLIPSIS if width > 0 else ""


def shorten_middle(text: str, width: int) -> str:
    """Keeps the end, because names often differ only there."""
    if cells(text) <= width or width < 6 or cells(text) != len(text):
        return shorten(text, width)
    tail = width // 2
    return text[: width - tail - 1] + ELLIPSIS + text[-tail:]


def fit(line: Line, width: int, role: str = "") -> Line:
    """Cut or pad to exactly `width` cells."""
    spare = width - width_of(line)
    if spare >= 0:
        return [*line, (" " * spare, role)] if spare else line
    fitted: Line = []
    for text, own_role in line:
        if cells(text) >= width:
            return [*fitted, (shorten(text + " ", width), own_role)]
        fitted.append((text, own_role))
        width -= cells(text)
    return fitted


def spread(left: Line, right: Line, width: int) -> Line:
    """The right part is dropped if both do not fit."""
    room = width - width_of(right)
    return fit(left, room) + right if room > width_of(left) else fit(left, width)


def joined(parts: Iterable[Line], width: int, gap: str = "  ") -> Line:
    """Join as many of the parts as fit."""
    line: Line = []
    for part in filter(None, parts):
        longer = [*line, (gap, "dim"), *part] if line else part
        if width_of(longer) > width and line:
            break
        line = longer
    return line


def fill(block: Block, width: int, height: int) -> Block:
    rows = [fit(line, width) for line in block[: max(height, 0)]]
    return rows + [[(" " * width, "")]] * (height - len(rows))


def beside(*blocks: Block) -> Block:
    return [[span for line in row for span in line] for row in zip(*blocks, strict=True)]


def paragraph(text: str, width: int, role: str = "dim", indent: int = 1) -> Block:
    wrapped = textwrap.wrap(text, max(width - indent - 1, 8), break_on_hyphens=False)
    return [[(" " * indent + line, role)] for line in wrapped]


def split(size: int, parts: int) -> list[int]:
    return [(size + index) // parts for index in range(parts)]


def changed_cells(old: Sequence[Styled], new: Sequence[Styled]) -> tuple[int, int]:
    """The first cell that differs, and the one after the last, of two lines of one width."""

    def alike(one: Iterable[Styled], other: Iterable[Styled]) -> int:
        pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
        return sum(cells(span[0]) for span, _ in pairs)

    width = sum(cells(span[0]) for span in new)
    return alike(old, new), width - alike(reversed(old), reversed(new))
