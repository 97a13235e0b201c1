"""The Textual application: samples and keys in, pages out."""

import contextlib
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError

from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver

from vmtop.errors import VmtopError
from vmtop.sample.core import Sample
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.surface import Surface


class VmtopApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { background: ansi_default; color: ansi_default; overflow: hidden; }"

    def __init__(
        self, dashboard: Dashboard, samples: Iterable[Sample], driver: type[Driver] | None = None
    ) -> None:
        super().__init__(driver_class=driver, ansi_color=True)
        self.dashboard, self._samples = dashboard, samples
        self.surface = Surface(dashboard.look)
        self._alarm = ""

    def compose(self) -> ComposeResult:
        yield self.surface

    def on_mount(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self.set_interval(1, self._check_alarm)

    def _listen(self) -> None:
        """Waits for each sample to be shown, so that a stalled terminal stalls the pipe."""
        feed = self.dashboard.feed
        with contextlib.suppress(RuntimeError, CancelledError):  # The app has ended.
            try:
                for sample in self._samples:
                    self.call_from_thread(self._receive, sample)
            except VmtopError as error:
                self.call_from_thread(feed.fail, str(error))
                self.call_from_thread(self.redraw)

    def _receive(self, sample: Sample) -> None:
        try:
            self.dashboard.feed.receive(sample)
            self.redraw()
        except Exception as error:  # Raised here, it would only end the listening thread.
            self._handle_exception(error)

    def _check_alarm(self) -> None:
        if self.dashboard.feed.alarm != self._alarm:
            self.redraw()

    def redraw(self) -> None:
        width, height = self.size
        self._alarm = self.dashboard.feed.alarm
        if width and height:
            self.surface.show(self.dashboard.draw(width, height), self.dashboard.look, width)

    def on_resize(self) -> None:
        self.call_later(self.redraw)

    def on_key(self, event: events.Key) -> None:
        event.prevent_default()
        self._press(event.character if event.is_printable and event.character else event.key)

    def on_paste(self, event: events.Paste) -> None:
        if self.dashboard.state.prompt:  # Elsewhere, pasted text would be taken for commands.
            for character in filter(str.isprintable, event.text[:256]):
                self.dashboard.press(character)
            self.redraw()

    def _press(self, key: str) -> None:
        self.dashboard.press(key)
        if self.dashboard.wants_to_quit:
            self.exit()
        else:
            self.redraw()
