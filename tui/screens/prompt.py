"""A dialog for one line of text."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup
from textual.screen import ModalScreen
from textual.widgets import Input, Label

MAX_LENGTH = 500


async def typed_text(field: Input) -> str:
    """Its value once it has taken in the keys before this one, which a binding may overtake."""
    is_done = asyncio.Event()
    if field.call_later(is_done.set):
        await is_done.wait()
    return field.value


class Prompt(ModalScreen[str | None]):
    """Its result is None after Esc. `on_change` gets the text as it is typed.

    `on_accept` runs before the dialog closes, so that the screen below is painted only once.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("escape", "dismiss", priority=True),
    ]

    def __init__(
        self,
        label: str,
        text: str = "",
        on_change: Callable[[str], object] = lambda _: None,
        on_accept: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__()
        self._label, self._on_change, self._on_accept = label, on_change, on_accept
        self._field = Input(text, compact=True, select_on_focus=False, max_length=MAX_LENGTH)
        self._field.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield HorizontalGroup(Label(self._label, markup=False), self._field)

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.is_active:
            self._on_change(event.value)

    async def action_accept(self) -> None:
        text = await typed_text(self._field)
        with self.app.batch_update():
            if self._on_accept:
                await self._on_accept(text)
            self.dismiss(text)
