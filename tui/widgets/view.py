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


def _heights(pane: Widget, width: int) -> _Heights:
    wanted, declared = _wanted(pane, width), pane.styles.base
    if wanted == 0:
        return _Heights(0, 0, 0)
    least = pane.least_height if isinstance(pane, TablePane) else wanted or 1
    least, most = _cells(declared.min_height, least), _cells(declared.max_height, _UNLIMITED)
    content = max(min(wanted or least, most), least)
    return _Heights(least, content, content if pane.has_class("fit") else most)


class View(Vertical):
    def __init__(self, *panes: Widget, id: str) -> None:
        super().__init__(*panes, id=id)
        self._tables: list[TablePane] = []
        self._pictures: list[Picture] = []
        self._limits: dict[Widget, tuple[int, int] | None] = {}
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
        self._limit_heights()

    def on_resize(self) -> None:
        self._limit_heights()

    def _limit_heights(self) -> None:
        if not (self._is_shown and isinstance(self.parent, Widget)):
            return
        width, height = self.parent.size
        shown = self._fitting({pane: _heights(pane, width) for pane in self.children}, height)
        unused = max(height - sum(each.most for each in shown.values()), 0)
        grower = next((pane for pane in shown if isinstance(pane, TablePane)), None)
        for pane in self.children:
            each = shown.get(pane)
            limits = (each.least, each.most + unused * (pane is grower)) if each else None
            if self._limits.get(pane, ()) != limits:
                self._limits[pane], pane.display = limits, limits is not None
                pane.styles.min_height, pane.styles.max_height = limits or (None, None)

    @staticmethod
    def _fitting(heights: dict[Widget, _Heights], height: int) -> dict[Widget, _Heights]:
        shown: dict[Widget, _Heights] = {}
        for pane in sorted(heights, key=lambda pane: pane.has_class("spare")):
            after_content = pane.has_class("spare") and height < TALL
            taken = sum(each.content if after_content else each.least for each in shown.values())
            if (own := heights[pane]).most and (taken + own.least <= height or not shown):
                shown[pane] = own._replace(least=min(own.least, height))
        return shown
