"""Textual's terminal driver, adapted to a monitor that runs over ssh for hours."""

import codecs
import os
import select
import time
from typing import Any

from textual import constants
from textual._xterm_parser import XTermParser  # A driver needs it, and it has no public name.
from textual.drivers.linux_driver import LinuxDriver

from vmtop.tui.app import VmtopApp
from vmtop.tui.escapes import shortened
from vmtop.tui.tty import ALTERNATE_SCREEN, MOUSE_OFF, MOUSE_ON, Tty

_ESCAPE_POLL_S = 0.02
_ESCAPE_WAIT_S = 2 * constants.ESCAPE_DELAY


class Driver(LinuxDriver):
    tty: Tty  # Textual creates the driver, so this is set on the class.

    def __init__(self, app: VmtopApp, **options: Any) -> None:
        super().__init__(app, **options)
        # Textual draws on stderr, which the user may have sent to a file.
        self._file = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
        self._vmtop = app
        self._stop_reader, self._stop_writer = os.pipe()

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

    def run_input_thread(self) -> None:
        """Textual's own loop wakes ten times a second, and crashes on input that is not UTF-8.
        This one polls only just after input, when the parser may wait for the rest of an Esc."""
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("ignore").decode
        polls_until_s = 0.0
        while True:
            timeout_s = _ESCAPE_POLL_S if time.monotonic() < polls_until_s else None
            ready, _, _ = select.select([self.fileno, self._stop_reader], [], [], timeout_s)
            if self._stop_reader in ready:
                return
            if ready and (text := decode(os.read(self.fileno, 4096))):
                for message in parser.feed(text):
                    self.process_message(message)
                polls_until_s = time.monotonic() + _ESCAPE_WAIT_S
            for message in parser.tick():
                self.process_message(message)

    def disable_input(self) -> None:
        self.write(MOUSE_OFF)
        os.write(self._stop_writer, b"x")
        super().disable_input()
        os.read(self._stop_reader, 1)
