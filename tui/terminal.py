"""Runs the app on a real terminal, with the workarounds that Textual needs there."""

import asyncio
import codecs
import contextlib
import functools
import os
import select
import selectors
import signal
import threading
import types
from collections.abc import Callable
from typing import Any

from textual import constants
from textual.drivers import linux_driver

from vmtop.gc_tuning import tune_gc
from vmtop.themes.styles import Styles
from vmtop.tui.app import VmtopApp
from vmtop.tui.escapes import shortened
from vmtop.tui.screens.fleet import FleetScreen
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.tty import ALTERNATE_SCREEN, MOUSE_OFF, MOUSE_ON, Tty

_GRACE_S = 2.0
_POLLS = 2 + constants.ESCAPE_DELAY / 0.1
_wake_reader, _wake_writer = os.pipe()


class _IdleSelector(selectors.SelectSelector):
    """Blocks while input is idle. Textual's 10 Hz polling is needed only just after an Esc."""

    _empty_polls = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._empty_polls > _POLLS:
            select.select([_wake_reader, *self.get_map()], [], [])
        ready = super().select(timeout)
        self._empty_polls = 0 if ready else self._empty_polls + 1
        return ready


class _Driver(linux_driver.LinuxDriver):
    tty: Tty

    def __init__(self, app: VmtopApp, **options: Any) -> None:
        super().__init__(app, **options)
        # Textual draws on stderr, which the user may have sent to a file.
        self._file = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
        self._vmtop = app

    def start_application_mode(self) -> None:
        """Textual cannot release the mouse while it runs."""
        super().start_application_mode()  # type: ignore[no-untyped-call]
        app = self._vmtop
        app.watch(app, "uses_mouse", lambda uses: self.write(MOUSE_ON if uses else MOUSE_OFF))

    def write(self, data: str) -> None:
        if data == ALTERNATE_SCREEN and self.tty.has_screen:  # It would clear the first page.
            self.tty.has_screen = False
        else:
            super().write(shortened(data))

    def disable_input(self) -> None:
        self.write(MOUSE_OFF)
        os.write(_wake_writer, b"x")
        super().disable_input()
        os.read(_wake_reader, 1)


def _lenient_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    """One byte of input that is not UTF-8 would crash Textual."""
    return functools.partial(codecs.getincrementaldecoder(encoding), errors="ignore")


def _exit_on_signals(app: VmtopApp, tty: Tty) -> None:
    """Textual leaves echo off on SIGTERM, and cannot exit at all while its output is stalled."""

    def force_exit(code: int) -> None:
        tty.restore(screen=True)
        os._exit(code)

    def on_signal(number: int, _: object) -> None:
        timer = threading.Timer(_GRACE_S, force_exit, [128 + number])
        timer.daemon = True
        timer.start()
        with contextlib.suppress(RuntimeError):  # The loop is not running yet.
            asyncio.get_running_loop().call_soon_threadsafe(app.exit, None, 128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)


def run_app(screen: HostScreen | FleetScreen, look: Styles, tty: Tty) -> int:
    vars(linux_driver)["getincrementaldecoder"] = _lenient_decoder
    vars(linux_driver)["selectors"] = types.SimpleNamespace(
        **vars(selectors) | {"SelectSelector": _IdleSelector}
    )
    vars(constants)["DISABLE_KITTY_KEY"] = True  # Plain keys are enough, and need no reset.
    _Driver.tty = tty
    app = VmtopApp(screen, look, _Driver)
    app.uses_mouse = screen.state.config.mouse
    screen.call_on_change(app.wake)
    _exit_on_signals(app, tty)
    tune_gc()
    app.run(mouse=app.uses_mouse)
    return app.return_code or 0
