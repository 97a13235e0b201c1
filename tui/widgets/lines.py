"""The base of the widgets that draw their own lines, through Textual's Line API."""

from typing import Any

from textual import getters
from textual.geometry import Region, Size
from textual.reactive import var
from textual.strip import Strip
from textual.widget import Widget

from vmtop.tui.drawing.lines import Block, changed_cells, fill
from vmtop.tui.themed_app import ThemedApp


class Lines(Widget):
    """It draws again whenever it gets a context, and repaints the cells that have changed."""

    app = getters.app(ThemedApp)
    context: var[Any] = var(None, init=False, always_update=True)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._block: Block = []
        self._drawn_for: object = None

    def draw(self, width: int, height: int) -> Block:
        raise NotImplementedError

    def wanted_height(self, width: int) -> int | None:
        """What its content needs, if that is known, and 0 if there is nothing to show."""
        return None

    def least_height(self, width: int) -> int | None:
        """Below this it is of no use. By default that is the wanted height."""
        return None

    @property
    def room(self) -> Size:
        return self.size

    def _draw(self) -> None:
        width, height = self.room
        can_draw = self.context is not None and width > 0 and height > 0
        self._block = fill(self.draw(width, height) if can_draw else [], width, height)
        self._drawn_for = self.room, self.app.look

    def watch_context(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        if self._drawn_for != (self.room, self.app.look):
            self._drawn_for = None
            self.refresh()
            return
        old = self._block
        self._draw()
        changes = (
            (y, *changed_cells(was, now))
            for y, (was, now) in enumerate(zip(old, self._block, strict=True))
            if was != now
        )
        if regions := [
            Region(start, y, end - start, 1) for y, start, end in changes if end > start
        ]:
            self.refresh(*regions)

    def draw_if_resized(self) -> None:
        if self._drawn_for != (self.room, self.app.look):
            self._draw()

    def render_lines(self, crop: Region) -> list[Strip]:
        self.draw_if_resized()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return Strip(self.app.look.segments(self._block[y] if y < len(self._block) else []))
