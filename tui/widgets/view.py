"""A view: panes above each other. The stylesheet sizes them, within what their content needs.

A pane's classes say how it yields:

- `fit`: it is no higher than its content.
- `optional`: a table that is hidden while it has no rows.
- `spare`: it gets only the room that the content of the others leaves, unless the view is tall.

Panes whose least height does not fit are hidden, the last ones first.
"""

from typing import Any, NamedTuple

from textual.containers import Horizontal, Vertical
from textual.css.scalar import Scalar
from textual.widget import Widget

from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane

TALL = 28
_UNLIMITED = 1000


class Beside(Horizontal):
    """Panes next to each other."""


class _Heights(NamedTuple):
    least: int
    content: int
    most: int


def _cells(height: Scalar | None, default: int) -> int:
    return (height.cells or default) if height else default


def _wanted(pane: Widget, width: int) -> int | None:
    if isinstance(pane, TablePane | Picture):
        return pane.wanted_height(width)
    known = [height for child in pane.children if (height := _wanted(child, width)) is not None]
    return max(known, default=None)


def _least(pane: Widget, width: int) -> int | None:
    if isinstance(pane, TablePane):
        return pane.least_height
    return pane.least_height(width) if isinstance(pane, Picture) else None


def _heights(pane: Widget, width: int) -> _Heights:
    wanted, declared = _wanted(pane, width), pane.styles.base
    if wanted == 0:
        return _Heights(0, 0, 0)
    least = _least(pane, width) or wanted or 1
    least, most = _cells(declared.min_height, least), _cells(declared.max_height, _UNLIMITED)
    content = max(min(wanted or least, most), least)
    return _Heights(least, content, content if pane.has_class("fit") else most)


def _fitting(heights: dict[Widget, _Heights], height: int) -> dict[Widget, _Heights]:
    shown: dict[Widget, _Heights] = {}
    for pane in sorted(heights, key=lambda pane: pane.has_class("spare")):
        after_content = pane.has_class("spare") and height < TALL
        taken = sum(each.content if after_content else each.least for each in shown.values())
        if (own := heights[pane]).most and (taken + own.least <= height or not shown):
            shown[pane] = own
    return shown


def _shares(shown: dict[Widget, _Heights], height: int) -> dict[Widget, int]:
    """By the stylesheet's `fr`. Textual's own division overflows once one pane is at its least
    height and another at its most. What nobody wants goes to the first pane."""
    heights = {pane: min(each.least, height) for pane, each in shown.items()}
    weights = {pane: fr.value if (fr := pane.styles.base.height) else 1 for pane in shown}
    for _ in range(height - sum(heights.values()) if shown else 0):
        growing = [pane for pane in shown if heights[pane] < shown[pane].most] or list(shown)[:1]
        heights[min(growing, key=lambda pane: heights[pane] / weights[pane])] += 1
    return heights


class View(Vertical):
    def __init__(self, *panes: Widget, id: str) -> None:
        super().__init__(*panes, id=id)
        self._tables: list[TablePane] = []
        self._pictures: list[Picture] = []
        self._heights: dict[Widget, int] = {}
        self._is_shown = False

    @property
    def tables(self) -> list[TablePane]:
        """Those on screen."""
        return [
            t
            for t in self._tables
            if t.display and isinstance(t.parent, Widget) and t.parent.display
        ]

    def show(self, context: Any) -> None:
        """None releases the last context. Tables get it first, as pictures show their selection."""
        if not (self._tables or self._pictures):
            self._tables, self._pictures = list(self.query(TablePane)), list(self.query(Picture))
        for part in (*self._tables, *self._pictures):
            part.context = context
        self._is_shown = context is not None
        self._share_height()

    def on_resize(self) -> None:
        self._share_height()

    def _share_height(self) -> None:
        if not (self._is_shown and isinstance(self.parent, Widget)):
            return
        width, height = self.parent.size
        shown = _fitting({pane: _heights(pane, width) for pane in self.children}, height)
        if (heights := _shares(shown, height)) != self._heights:
            self._heights = heights
            for pane in self.children:
                pane.display, pane.styles.height = pane in heights, heights.get(pane)
                pane.styles.min_height, pane.styles.max_height = 0, _UNLIMITED
