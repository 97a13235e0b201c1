"""Runs the app on a real terminal."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from vmtop.gc_tuning import tune_gc
from vmtop.themes.styles import Styles
from vmtop.tui.app import VmtopApp
from vmtop.tui.driver import Driver
from vmtop.tui.screens.fleet import FleetScreen
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.tty import Tty

_GRACE_S = 2.0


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


@contextlib.contextmanager
def _stderr_on_the_terminal() -> Iterator[None]:
    """Textual draws on stderr, which the user may have sent to a file."""
    saved = os.dup(2)
    os.dup2(1, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def run_app(screen: HostScreen | FleetScreen, look: Styles, tty: Tty) -> int:
    Driver.tty = tty
    app = VmtopApp(screen, look, Driver)
    app.uses_mouse = screen.state.config.mouse
    screen.call_on_change(app.wake)
    _exit_on_signals(app, tty)
    tune_gc()
    with _stderr_on_the_terminal():
        app.run(mouse=app.uses_mouse)
    return app.return_code or 0
