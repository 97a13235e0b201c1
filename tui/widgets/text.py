"""Lines of text in a box, which scroll if it is too low for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView

from vmtop.tui.drawing.lines import Block, Line
from vmtop.tui.widgets.lines import Lines

_BORDERS = 2


class Framed(NamedTuple):
    title: Line
    lines: Block
    note: str = ""
    subject: object = None  # The text starts from its top whenever this changes.


def _content(line: Line) -> Content:
    """The stylesheet has a variable for each role."""
    return Content.assemble(*((text, f"${role}" if role else "") for text, role in line))


class TextPane(ScrollView, Lines, can_focus=True, inherit_bindings=False):
    """`content` gets a context and the width inside the box. None hides the pane."""

    def __init__(
        self, content: Callable[[Any, int], Framed | None], id: str = "text", classes: str = "fit"
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._function, self._framed = content, Framed([], [])
        self._labels: tuple[Line, str] = [], ""

    @property
    def room(self) -> Size:
        return self.scrollable_content_region.size

    def allow_focus(self) -> bool:
        return self.display and 0 < self.size.height < len(self._framed.lines)

    def wanted_height(self, width: int) -> int:
        framed = self._function(self.context, width - _BORDERS)
        return len(framed.lines) + _BORDERS if framed else 0

    def _framed_at(self, width: int) -> Framed:
        return self._function(self.context, width) or Framed([], [])

    def watch_context(self) -> None:
        if self.context is None or not self.size:
            return
        was, self._framed = self._framed, self._framed_at(self.size.width)
        if overflows := len(self._framed.lines) > self.size.height:
            self._framed = self._framed_at(self.size.width - 1)  # Beside the scrollbar.
        self.virtual_size = Size(0, len(self._framed.lines) * overflows)
        if self._framed.subject != was.subject:
            self.scroll_to(y=0, animate=False, force=True)
        self._label()
        self.redraw()

    def on_resize(self) -> None:
        self.watch_context()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._label()
        self.redraw()

    def _label(self) -> None:
        (title, lines, note, _), top = self._framed, self.scroll_offset.y
        if len(lines) > self.size.height:
            place = f"{top + 1}-{min(top + self.size.height, len(lines))} of {len(lines)}"
            note = " · ".join(filter(None, (note, f"Tab, then ↓ scrolls: {place}")))
        if (title, note) != self._labels:
            self._labels = title, note
            self.border_title, self.border_subtitle = _content(title), Content(note) or None

    def draw(self, width: int, height: int) -> Block:
        return self._framed.lines[self.scroll_offset.y :][:height]
