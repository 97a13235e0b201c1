"""The help dialog, with its search."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from vmtop.tui.drawing.help import Here, help_lines
from vmtop.tui.keys import TAB_KEYS
from vmtop.tui.widgets.picture import Bar

_MARGIN = 4  # The border and the scrollbar.
_SCROLLS = {
    "up,k": "up",
    "down,j": "down",
    "pageup": "page_up",
    "pagedown,space": "page_down",
    "home,g": "home",
    "end,G": "end",
}


class Help(ModalScreen[str | None]):
    """Its result is a key for the screen below, if the user left it by one."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,?,h,f1", "dismiss", priority=True),
        Binding("/", "search", priority=True),
        Binding("enter", "read", priority=True),
        *(Binding(keys, f"scroll({how!r})", priority=True) for keys, how in _SCROLLS.items()),
        *(Binding(key, f"dismiss({key!r})", priority=True) for key in (*TAB_KEYS, "!", "q", "f10")),
    ]

    def __init__(self, here: Here) -> None:
        super().__init__()
        self._search = Input(placeholder="search every key and column", compact=True)
        self._search.cursor_blink = False
        self._text = Bar(lambda search, width: help_lines(here, search, width - _MARGIN))
        self._scroller = VerticalScroll(self._text)

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title, frame.border_subtitle = "Help", "/ searches  Esc closes"
            yield HorizontalGroup(Label("/"), self._search)
            yield self._scroller

    def on_mount(self) -> None:
        self.action_read()

    def on_resize(self) -> None:
        self._text.context = self._search.value

    def on_input_changed(self, event: Input.Changed) -> None:
        self._text.context = event.value
        self.action_scroll("home")

    def action_search(self) -> None:
        self.set_focus(self._search)

    def action_read(self) -> None:
        self.set_focus(self._scroller)

    def action_scroll(self, how: str) -> None:
        getattr(self._scroller, f"scroll_{how}")(animate=False)
