"""The Textual application: the screen of a host or a fleet, and the loop that keeps it current."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.command import Provider
from textual.driver import Driver
from textual.screen import Screen

from vmtop.themes.styles import Styles
from vmtop.tui.page import page_of
from vmtop.tui.palette import Commands
from vmtop.tui.screens.fleet import FleetScreen
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.screens.prompt import Prompt
from vmtop.tui.themed_app import ThemedApp

MIN_PAUSE_S = 0.002  # Between slices of work, so that Textual can read keys and paint.
TYPING_PAUSE_S, INPUT_FIRST_S = 0.25, 0.12


class VmtopApp(ThemedApp, inherit_bindings=False):
    """Without `keeps_current`, the screen changes only when its owner or a key says so."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]
    COMMANDS: ClassVar[set[type[Provider] | Callable[[], type[Provider]]]] = {Commands}
    CSS_PATH = "vmtop.tcss"

    def __init__(
        self,
        first: HostScreen | FleetScreen,
        look: Styles,
        driver: type[Driver] | None = None,
        keeps_current: bool = True,
    ) -> None:
        super().__init__(look, driver)
        self.first, self._keeps_current = first, keeps_current
        self._wakeup, self._input_s = asyncio.Event(), 0.0
        self._starting = (
            contextlib.ExitStack()
        )  # The first page stays until the widgets are filled.
        self._running_loop: asyncio.AbstractEventLoop | None = None

    def get_default_screen(self) -> Screen[None]:
        return self.first

    def on_mount(self) -> None:
        self._running_loop = asyncio.get_running_loop()
        if self._keeps_current:
            self._starting.enter_context(self.batch_update())
            self.run_worker(self._update_loop())

    def wake(self) -> None:
        """Any thread may call it."""
        if self._running_loop:
            with contextlib.suppress(RuntimeError):  # The app has exited.
                self._running_loop.call_soon_threadsafe(self._wakeup.set)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown):
            self._input_s = time.monotonic()
        await super().on_event(event)

    async def _let_input_be_painted(self) -> None:
        """Textual takes many turns of the event loop from a key to the screen, and a slice of work
        could delay each of them."""
        await asyncio.sleep(self._input_s + INPUT_FIRST_S - time.monotonic())

    async def _update_loop(self) -> None:
        while True:
            await self._let_input_be_painted()
            self._wakeup.clear()
            wait_s = await self.first.work()
            self._starting.close()
            pause_s = TYPING_PAUSE_S if isinstance(self.screen, Prompt) else MIN_PAUSE_S
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(wait_s, pause_s)):
                    await self._wakeup.wait()

    def post_display_hook(self) -> None:
        if cast := self.first.capture.cast:
            cast.add(page_of(self))
