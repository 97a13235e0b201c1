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

from vmtop.footprint import calm_garbage_collector
from vmtop.tui.app import VmtopApp
from vmtop.tui.table_screen import TableScreen
from vmtop.tui.tty import ALTERNATE_SCREEN, Tty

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
    tty: Tty

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Textual draws on stderr, which the user may have sent to a file.
        self._file = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115

    def write(self, data: str) -> None:
        if data == ALTERNATE_SCREEN and self.tty.has_screen:  # It would wipe the first page.
            self.tty.has_screen = False
        else:
            super().write(data)

    def disable_input(self) -> None:
        os.write(_leave, b"x")
        super().disable_input()
        os.read(_leaving, 1)


def _forgiving_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    """One byte of input that is not UTF-8 would crash Textual."""
    return functools.partial(codecs.getincrementaldecoder(encoding), errors="ignore")


def _leave_on_signals(app: VmtopApp, tty: Tty) -> None:
    """Textual leaves echo off on SIGTERM, and cannot end at all while its output is stalled."""

    def force(code: int) -> None:
        tty.give_back(screen=True)
        os._exit(code)

    def leave(number: int, _: object) -> None:
        last_resort = threading.Timer(_GRACE_S, force, [128 + number])
        last_resort.daemon = True
        last_resort.start()
        with contextlib.suppress(RuntimeError):  # It is not running yet.
            asyncio.get_running_loop().call_soon_threadsafe(app.exit, None, 128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, leave)


def run_app(dashboard: TableScreen, tty: Tty) -> int:
    vars(linux_driver)["getincrementaldecoder"] = _forgiving_decoder
    vars(linux_driver)["selectors"] = types.SimpleNamespace(
        **vars(selectors) | {"SelectSelector": _RestingSelector}
    )
    vars(constants)["DISABLE_KITTY_KEY"] = True  # Plain keys are enough, and need no undoing.
    _Driver.tty = tty
    app = VmtopApp(dashboard, _Driver)
    _leave_on_signals(app, tty)
    calm_garbage_collector()
    app.run(mouse=False)  # The mouse stays with the terminal, for selecting text.
    return app.return_code or 0
