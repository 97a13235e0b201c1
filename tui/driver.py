"""Textual's terminal driver, adapted to a monitor that runs over ssh for hours."""

import codecs
import contextlib
import os
import threading
from typing import Any

from textual.drivers.linux_driver import LinuxDriver

from vmtop.tui.app import VmtopApp
from vmtop.tui.escapes import shortened
from vmtop.tui.tty import ALTERNATE_SCREEN, MOUSE_OFF, MOUSE_ON, Tty
from vmtop.writing import write_all


def _pass_on_valid_input(terminal: int, pipe: int) -> None:
    decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
    with contextlib.suppress(OSError):  # The terminal has hung up.
        while data := os.read(terminal, 4096):
            write_all(pipe, decode(data).encode())


class Driver(LinuxDriver):
    """Textual crashes on input that is not UTF-8, so it reads from a pipe. `Tty` sets the modes."""

    tty: Tty  # Textual creates the driver, so this is set on the class.

    def __init__(self, app: VmtopApp, **options: Any) -> None:
        super().__init__(app, **options)
        self._vmtop = app
        terminal, (self.fileno, pipe) = self.fileno, os.pipe()
        threading.Thread(target=_pass_on_valid_input, args=(terminal, pipe), daemon=True).start()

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
        super().disable_input()
