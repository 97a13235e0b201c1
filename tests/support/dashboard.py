"""The real Textual app without a terminal, for tests that are not async themselves."""

import asyncio
import contextlib

from textual.events import Key
from textual.keys import _character_to_key

from vmtop.config.config import Config
from vmtop.playback.feed import Feed
from vmtop.themes.styles import Styles
from vmtop.tui.app import VmtopApp
from vmtop.tui.headless import settle, settled_page
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.state import ViewState

_OPEN = []


class Dashboard:
    """Shows a feed, or a screen. It changes only when a method is called."""

    def __init__(self, shown, styles=None, config=None, size=(80, 24)):
        is_feed = isinstance(shown, Feed)
        self.screen = HostScreen(shown, ViewState(config or Config())) if is_feed else shown
        self.feed, self.state, self.capture = shown, self.screen.state, self.screen.capture
        self.app = VmtopApp(self.screen, styles or Styles("dark"), keeps_current=False)
        self._runner, self._stack = asyncio.Runner(), contextlib.AsyncExitStack()
        _OPEN.append(self)
        self.pilot = self.run(self._stack.enter_async_context(self.app.run_test(size=size)))
        self.page()

    def run(self, coroutine):
        return self._runner.run(coroutine)

    def page(self, *size):
        async def draw():
            if size and size != self.app.size:
                await self.pilot.resize_terminal(*size)
            for screen in self.app.screen_stack:
                if hasattr(screen, "show"):
                    await screen.show()
            return await settled_page(self.pilot)

        return self.run(draw())

    def text(self, *size):
        return "\n".join(strip.text for strip in self.page(*size))

    def send(self, key):
        async def send():
            self.app.post_message(key_event(key))
            await settle(self.pilot)

        self.run(send())

    def press(self, *keys):
        """Returns the text of the screen afterwards."""
        for key in keys:
            self.send(key)
        return self.text()

    def work(self):
        return self.run(self.screen.work())

    def check_page(self, width, height):
        """It fills the screen exactly, and has no control characters."""
        page = self.page(width, height)
        assert [strip.cell_length for strip in page] == [width] * height
        assert all(strip.text.isprintable() for strip in page)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        _OPEN.remove(self)
        with self._runner:
            self.run(self._stack.aclose())


def key_event(key):
    return Key(_character_to_key(key), key) if len(key) == 1 else Key(key, None)


def close_dashboards():
    while _OPEN:
        _OPEN[-1].close()
