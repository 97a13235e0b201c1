"""The lines around a view that react to the mouse or take the focus."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer

from vmtop.tui.drawing import chrome, timeline
from vmtop.tui.drawing.lines import Block, Line, width_of
from vmtop.tui.widgets.picture import Bar, Picture


class Headline(Bar, can_focus=True):
    """The worst findings, or else the verdict."""

    class Opened(Message):
        pass

    def on_click(self) -> None:
        self.post_message(self.Opened())


class TabBar(Bar):
    @dataclass
    class Chosen(Message):
        target: str  # A key, or the name of a view.

    def __init__(self) -> None:
        super().__init__(lambda context, width: chrome.tab_lines(context.state, width))

    def on_click(self, event: events.Click) -> None:
        if target := chrome.tab_at(self.context.state, self.size.width, event.x, event.y):
            self.post_message(self.Chosen(target))


class TimelineBar(Bar):
    @dataclass
    class Moved(Message):
        time_us: int

    @dataclass
    class Stepped(Message):
        is_forward: bool

    def __init__(self) -> None:
        super().__init__(_timeline)

    def on_mouse_down(self, event: events.MouseEvent) -> None:
        if (shown := self.context.status.timeline) and self.context.frame:
            time_us = timeline.time_at(shown, self.context.frame, self.size.width, event.x)
            self.post_message(self.Moved(time_us))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self.on_mouse_down(event)

    def on_mouse_scroll_up(self) -> None:
        self.post_message(self.Stepped(is_forward=False))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(self.Stepped(is_forward=True))


def _timeline(context: Any, width: int) -> Block:
    shown = context.status.timeline
    return [timeline.draw(shown, context.frame, width)] if shown and context.frame else []


class SteadyFooter(Footer):
    """Textual's builds its keys anew at each change of focus, which takes longer than a page."""

    _shown: object = None

    def bindings_changed(self, screen: Screen[object]) -> None:
        shown = [each.binding for each in screen.active_bindings.values() if each.binding.show]
        if shown != self._shown and self.app.app_focus:
            self._shown = shown
            super().bindings_changed(screen)


class BottomLine(HorizontalGroup):
    """The footer, or a message in its place, and the keys that were pressed."""

    def __init__(self, message_of: Callable[[Any], Line]) -> None:
        super().__init__()
        self._message_of = message_of
        self._footer = SteadyFooter(show_command_palette=False)
        self._message, self._pressed = (
            Picture(lambda line, *_: [line], id=name) for name in ("message", "pressed")
        )

    def compose(self) -> ComposeResult:
        yield from (self._footer, self._message, self._pressed)

    def show(self, context: Any) -> None:
        message, pressed = self._message_of(context), chrome.pressed_keys(context.status)
        if self._message.display != bool(message):
            self._footer.display, self._message.display = not message, bool(message)
        if pressed != (self._pressed.context or []):
            self._pressed.styles.width = width_of(pressed)
            self._pressed.context = pressed
        if message:
            self._message.context = message
