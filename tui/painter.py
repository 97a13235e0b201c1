"""Generates short escape sequences that turn one page into the next."""

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from rich.color import ColorSystem

from vmtop.themes.styles import Styles
from vmtop.tui.widgets.lines import Block, Line, cells

_RESET = "\x1b[0m"


class _Pen(NamedTuple):
    """The terminal's text attributes, as SGR codes."""

    effects: str = ""
    colour: str = "39"
    background: str = "49"


@functools.lru_cache(maxsize=4096)
def _sgr_between(old: _Pen | None, new: _Pen) -> str:
    reset = old is None or old.effects not in ("", new.effects)
    old = _Pen() if reset or old is None else old
    codes = ["0"] * reset + [code for was, code in zip(old, new, strict=True) if code != was]
    return f"\x1b[{';'.join(codes)}m" if codes else ""


def _prefix_length(one: str, other: str) -> int:
    """The length of the common prefix."""
    differing = itertools.compress(itertools.count(), map(operator.ne, one, other))
    return next(differing, min(len(one), len(other)))


def _changes(old: Line, new: Line) -> Iterator[tuple[int, int, str, str]]:
    """The start, end, text and role of each run of changed cells."""
    starting, ending, start = {}, {}, 0
    for span in old:
        if span[0]:
            starting[start] = span
            start += cells(span[0])
            ending[start] = span
    end = 0
    for span in new:
        text, role = span
        start, end = end, end + cells(text)
        if not text or (left := starting.get(start)) == span:
            continue
        head = tail = 0
        if end - start == len(text):  # Every character is one cell wide.
            if left and left[1] == role and cells(left[0]) == len(left[0]):
                head = _prefix_length(left[0], text)
            if (right := ending.get(end)) and right[1] == role and cells(right[0]) == len(right[0]):
                tail = _prefix_length(right[0][::-1], text[::-1])
        if head + tail < len(text):
            yield start + head, end - tail, text[head : len(text) - tail], role


class Painter:
    def __init__(self, styles: Styles, colours: ColorSystem = ColorSystem.TRUECOLOR) -> None:
        self.styles, self._colours = styles, colours
        self._pens: dict[str, _Pen] = {}

    def _pen(self, role: str) -> _Pen:
        style = self.styles.style(role)
        effects = zip("127", (style.bold, style.dim, style.reverse), strict=True)
        colours = (
            ";".join(colour.downgrade(self._colours).get_ansi_codes(foreground))
            if colour
            else plain
            for colour, foreground, plain in (
                (style.color, True, "39"),
                (style.bgcolor, False, "49"),
            )
        )
        self._pens[role] = _Pen(";".join(code for code, on in effects if on), *colours)
        return self._pens[role]

    def paint(self, old: Block, new: Block) -> str:
        """Each old line must be empty, or as wide as the new one."""
        parts: list[str] = []
        current: _Pen | None = None
        for y, (before, after) in enumerate(zip(old, new, strict=True)):
            at = -1
            for start, end, text, role in _changes(before, after) if before != after else ():
                if start != at:
                    parts.append(f"\x1b[{y + 1};{start + 1}H" if at < 0 else f"\x1b[{start + 1}G")
                pen = self._pens.get(role) or self._pen(role)
                if pen is not current and not (
                    current and text.isspace() and _same_when_blank(current, pen)
                ):
                    parts.append(_sgr_between(current, pen))
                    current = pen
                parts.append(self.styles.text(text))
                at = end if end - start == len(text) else -1  # Terminals disagree on widths.
        return "".join(parts) + _RESET if parts else ""


def _same_when_blank(one: _Pen, other: _Pen) -> bool:
    return one.background == other.background and "7" not in one.effects + other.effects
