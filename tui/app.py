"""The Textual application. It passes keys to a `TableScreen`, and shows the pages it draws."""

import asyncio
import contextlib

from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver

from vmtop.tui.surface import Surface
from vmtop.tui.table_screen import TableScreen

MIN_PAUSE_S = 0.005  # Between slices of work, so that Textual can read keys and paint.


class VmtopApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { background: ansi_default; color: ansi_default; overflow: hidden; }"

    def __init__(self, dashboard: TableScreen, driver: type[Driver] | None = None) -> None:
        super().__init__(driver_class=driver, ansi_color=True)
        self.dashboard, self.surface = dashboard, Surface(dashboard.styles)
        self._wakeup = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield self.surface

    def on_mount(self) -> None:
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The app has exited.
                loop.call_soon_threadsafe(self._wakeup.set)

        self.dashboard.on_update = wake
        self.run_worker(self._update_loop())

    async def _update_loop(self) -> None:
        while True:
            self._wakeup.clear()
            wait_s = self.dashboard.work()
            if self.dashboard.is_outdated:
                self.redraw()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(wait_s, MIN_PAUSE_S)):
                    await self._wakeup.wait()

    def redraw(self) -> None:
        width, height = self.size
        if width and height:
            self.surface.show(self.dashboard.draw(width, height), self.dashboard.styles, width)

    def on_resize(self) -> None:
        self.call_later(self.redraw)

    def on_key(self, event: events.Key) -> None:
        event.prevent_default()
        self._press(event.character if event.is_printable and event.character else event.key)

    def on_paste(self, event: events.Paste) -> None:
        if self.dashboard.takes_text:  # Elsewhere, pasted text would run as commands.
            for character in filter(str.isprintable, event.text[:256]):
                self.dashboard.press(character)
            self.redraw()

    def _press(self, key: str) -> None:
        self.dashboard.press(key)
        if self.dashboard.wants_to_quit:
            self.exit()
        else:
            self.redraw()
            self._wakeup.set()
