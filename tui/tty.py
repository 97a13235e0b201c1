"""Sets up the terminal before Textual loads, and restores it however vmtop exits."""

import contextlib
import os
import select
import signal
import sys
import termios
import threading
from typing import Self

from vmtop.writing import write_all

ALTERNATE_SCREEN = "\x1b[?1049h"
MOUSE_ON, MOUSE_OFF = (
    f"\x1b[?1000{how}\x1b[?1003{how}\x1b[?1015{how}\x1b[?1006{how}" for how in "hl"
)
_RESTORE = f"{MOUSE_OFF}\x1b[0m\x1b[?2004l\x1b[?2048l\x1b[?1004l\x1b[?7h\x1b[?1049l\x1b[?25h"
_INPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 0, 3, 6


class Tty:
    """Turns off echo, line editing and flow control. Early keys wait unchanged for Textual."""

    def __init__(self) -> None:
        self._modes = termios.tcgetattr(0)
        self.has_screen = False  # Whether we, and not Textual, must leave the alternate screen.

    def __enter__(self) -> Self:
        _exit_on_hang_up()
        os.environ["TEXTUAL_DISABLE_KITTY_KEY"] = "1"  # Plain keys are enough, and need no reset.
        os.environ.setdefault("ESCDELAY", "50")  # Textual looks for a lone Esc only every 100 ms.
        modes = termios.tcgetattr(0)
        modes[_CHARACTERS][termios.VMIN] = 1
        modes[_INPUT_FLAGS] &= ~(termios.IXON | termios.IXOFF)
        modes[_INPUT_FLAGS] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR)
        modes[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)
        return self

    def __exit__(self, *_: object) -> None:
        self.restore(self.has_screen)

    def show(self, text: str) -> None:
        self.has_screen = True
        with contextlib.suppress(OSError):  # The terminal has hung up.
            write_all(1, f"{ALTERNATE_SCREEN}\x1b[?25l\x1b[?7l{text}".encode())

    def restore(self, screen: bool) -> None:
        """Never blocks, even if the terminal has stopped reading."""
        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(0, termios.TCSANOW, self._modes)
            if screen:
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                os.write(os.open(os.ttyname(1), flags), _RESTORE.encode())


def _exit_on_hang_up() -> None:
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
