"""Widgets for charts and text."""

from collections.abc import Callable
from typing import Any

from vmtop.tui.drawing.lines import Block
from vmtop.tui.widgets.lines import Lines


class Picture(Lines):
    """Shows what a function draws for a context, a width and a height.

    `wanted` gives the height that the content needs at a width, and 0 if there is nothing to show.
    `least` gives the height below which it is of no use, if that is lower.
    """

    def __init__(
        self,
        draw: Callable[[Any, int, int], Block],
        wanted: Callable[[Any, int], int | None] = lambda *_: None,
        id: str | None = None,
        classes: str = "",
        least: Callable[[Any, int], int] | None = None,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._function, self._wanted, self._least = draw, wanted, least

    def draw(self, width: int, height: int) -> Block:
        return self._function(self.context, width, height)

    def wanted_height(self, width: int) -> int | None:
        return self._wanted(self.context, width)

    def least_height(self, width: int) -> int | None:
        return self._least(self.context, width) if self._least else None


class Bar(Lines):
    """Lines across the screen, as many as a function draws for a context and a width."""

    def __init__(self, draw: Callable[[Any, int], Block], id: str | None = None) -> None:
        super().__init__(id=id)
        self._function = draw
        self.lines: Block = []

    def draw(self, width: int, height: int) -> Block:
        return self.lines

    def watch_context(self) -> None:
        count, self.lines = len(self.lines), self._function(self.context, self.app.size.width)
        if len(self.lines) != count:
            self.styles.height = len(self.lines)
        self.redraw()
