"""Runs the app on a real terminal, with the workarounds that Textual needs there."""

import asyncio
import codecs
import contextlib
import functools
import os
import select
import selectors
import signal
import sys
import termios
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

from textual import constants
from textual.drivers import linux_driver

from vmtop.footprint import calm_garbage_collector
from vmtop.sample.tree import Tree
from vmtop.tui.app import VmtopApp
from vmtop.tui.board import Board

_RESTORE = b"\x1b[0m\x1b[?2004l\x1b[?2048l\x1b[?1004l\x1b[?7h\x1b[?1049l\x1b[?25h"
_GRACE_S = 2.0
_POLLS = 2 + constants.ESCAPE_DELAY / 0.1
_leaving, _leave = os.pipe()


class _RestingSelector(selectors.SelectSelector):
    """Textual polls ten times a second, which only the moments after an Esc call for."""

    _quiet = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._quiet > _POLLS:
            select.select([_leaving, *self.get_map()], [], [])
        ready = super().select(timeout)
        self._quiet = 0 if ready else self._quiet + 1
        return ready


class _Driver(linux_driver.LinuxDriver):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Textual draws on stderr, which the user may have sent to a file.
        self._file = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115

    def disable_input(self) -> None:
        os.write(_leave, b"x")
        super().disable_input()
        os.read(_leaving, 1)


def _forgiving_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    """One byte of input that is not UTF-8 would crash Textual."""
    return functools.partial(codecs.getincrementaldecoder(encoding), errors="ignore")


def _leave_on_hang_up() -> None:
    """After a hang-up Textual can spin for ever, and SIGHUP does not always come. The agent
    cleans up by itself when our end of its pipe closes."""

    def watch() -> None:
        terminal = select.poll()
        terminal.register(0, select.POLLHUP)
        terminal.poll()
        os._exit(128 + signal.SIGHUP)

    signal.signal(signal.SIGHUP, lambda number, _: os._exit(128 + number))
    if sys.platform == "linux":  # macOS cannot poll a terminal.
        threading.Thread(target=watch, daemon=True).start()


def _leave_on_signals(app: VmtopApp) -> None:
    """Textual leaves echo off on SIGTERM, and cannot end at all while its output is stalled."""
    modes = termios.tcgetattr(0)

    def force(code: int) -> None:
        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)
            os.write(os.open(os.ttyname(1), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), _RESTORE)
        os._exit(code)

    def leave(number: int, _: object) -> None:
        last_resort = threading.Timer(_GRACE_S, force, [128 + number])
        last_resort.daemon = True
        last_resort.start()
        with contextlib.suppress(RuntimeError):  # It is not running yet.
            asyncio.get_running_loop().call_soon_threadsafe(app.exit, None, 128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, leave)


def run_dashboard(dashboard: Board, trees: Iterable[Tree] = ()) -> int:
    vars(linux_driver)["getincrementaldecoder"] = _forgiving_decoder
    vars(linux_driver)["selectors"] = types.SimpleNamespace(
        **vars(selectors) | {"SelectSelector": _RestingSelector}
    )
    vars(constants)["DISABLE_KITTY_KEY"] = True  # Plain keys are enough, and need no undoing.
    app = VmtopApp(dashboard, trees, _Driver)
    _leave_on_hang_up()
    _leave_on_signals(app)
    calm_garbage_collector()
    app.run(mouse=False)  # The mouse stays with the terminal, for selecting text.
    return app.return_code or 0
