"""A view: panes above each other. The stylesheet sizes them, within what their content needs.

A pane's classes say how it yields:

- `fit`: it is no higher than its content.
- `optional`: a table that is hidden while it has no rows.
- `spare`: it gets only the room that the content of the others leaves, unless the view is tall.

Panes whose least height does not fit are hidden, the last ones first.
"""

from typing import Any, NamedTuple, TypeVar

from textual.containers import Horizontal
from textual.css.scalar import Scalar
from textual.geometry import NULL_OFFSET, NULL_SPACING, Region, Size
from textual.layout import ArrangeResult, Layout, WidgetPlacement
from textual.widget import Widget

from vmtop.tui.widgets.lines import Lines
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import TextPane

TALL = 28
_UNLIMITED = 1000
Part = TypeVar("Part", bound=Lines)


class Beside(Horizontal):
    """Panes next to each other."""


class _Heights(NamedTuple):
    least: int
    content: int
    most: int


def _cells(height: Scalar | None, default: int) -> int:
    return (height.cells or default) if height else default


def _wanted(pane: Widget, width: int) -> int | None:
    if isinstance(pane, Lines):
        return pane.wanted_height(width)
    known = [height for child in pane.children if (height := _wanted(child, width)) is not None]
    return max(known, default=None)


def _heights(pane: Widget, width: int, room: int) -> _Heights:
    """Content beyond the room is left out, so that a long table grows without a new layout."""
    wanted, declared = _wanted(pane, width), pane.styles
    if wanted == 0:
        return _Heights(0, 0, 0)
    least = (pane.least_height(width) if isinstance(pane, Lines) else None) or wanted or 1
    least, most = _cells(declared.min_height, least), _cells(declared.max_height, _UNLIMITED)
    content = max(min(wanted or least, most, room), least)
    return _Heights(least, content, content if pane.has_class("fit") else most)


def _fitting(heights: dict[Widget, _Heights], height: int) -> dict[Widget, _Heights]:
    shown: dict[Widget, _Heights] = {}
    for pane in sorted(heights, key=lambda pane: pane.has_class("spare")):
        after_content = pane.has_class("spare") and height < TALL
        taken = sum(each.content if after_content else each.least for each in shown.values())
        if (own := heights[pane]).most and (taken + own.least <= height or not shown):
            shown[pane] = own
    return shown


class _Proportional(Layout):
    """A vertical layout by the stylesheet's `fr`. Textual's own overflows once one pane is at its
    least height and another at its most. What nobody wants goes to the first pane."""

    name = "proportional"

    def __init__(self) -> None:
        self.limits: dict[Widget, _Heights] = {}

    def arrange(
        self, parent: Widget, children: list[Widget], size: Size, greedy: bool = True
    ) -> ArrangeResult:
        limits = {pane: each for pane, each in self.limits.items() if pane in children}
        heights = {pane: min(each.least, size.height) for pane, each in limits.items()}
        weights = {pane: fr.value if (fr := pane.styles.height) else 1 for pane in limits}
        for _ in range(size.height - sum(heights.values()) if limits else 0):
            growing = [pane for pane in limits if heights[pane] < limits[pane].most]
            pane = min(growing or list(limits)[:1], key=lambda each: heights[each] / weights[each])
            heights[pane] += 1
        placements, top = [], 0
        for pane in (pane for pane in children if pane in heights):
            region = Region(0, top, size.width, heights[pane])
            placements.append(WidgetPlacement(region, NULL_OFFSET, NULL_SPACING, pane))
            top = region.bottom
        return placements


class View(Widget):
    def __init__(self, *panes: Widget, id: str) -> None:
        super().__init__(*panes, id=id)
        self._proportional = _Proportional()
        self._parts: list[Lines] = []
        self._is_shown = False

    @property
    def layout(self) -> Layout:
        return self._proportional

    def _on_screen(self, kind: type[Part]) -> list[Part]:
        parts = (part for part in self._parts if isinstance(part, kind) and part.display)
        return [part for part in parts if isinstance(part.parent, Widget) and part.parent.display]

    @property
    def tables(self) -> list[TablePane]:
        return self._on_screen(TablePane)

    @property
    def scrolling_texts(self) -> list[TextPane]:
        return [pane for pane in self._on_screen(TextPane) if pane.allow_focus()]

    def show(self, context: Any) -> None:
        """None releases the last context. Tables get it first, as the rest show their selection."""
        if not self._parts:
            parts = self.walk_children(Lines)
            self._parts = sorted(parts, key=lambda part: not isinstance(part, TablePane))
        for part in self._parts:
            part.context = context
        self._is_shown = context is not None
        self._choose_panes()

    def on_resize(self) -> None:
        self._choose_panes()

    def _choose_panes(self) -> None:
        if not (self._is_shown and isinstance(self.parent, Widget)):
            return
        width, height = self.parent.size
        shown = _fitting({pane: _heights(pane, width, height) for pane in self.children}, height)
        if shown != self._proportional.limits:
            self._proportional.limits = shown
            for pane in self.children:
                pane.display = pane in shown
            self.refresh(layout=True)
