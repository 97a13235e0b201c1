"""Runs a program on a real pty, and keeps the screen that a terminal would show."""

import contextlib
import os
import select
import termios
import time
from pathlib import Path

import pyte

from tests.support.core import TIMEOUT_S, wait_for

UTF8 = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}


class Terminal:
    def __init__(
        self, lab, *command, size=(80, 24), env=UTF8, controlling=True, stalled=False, **popen
    ):
        self._master, self._slave = os.openpty()
        lab.callback(self._close)
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        termios.tcsetwinsize(self._slave, size[::-1])
        self.modes_before = self.modes()
        if stalled:
            self.stop_output()
        self.process = lab.spawn(
            *("setsid", *(["--ctty"] if controlling else []), *command),
            **{"stdin": self._slave, "stdout": self._slave, "stderr": self._slave} | popen,
            env={"PATH": os.environ["PATH"], "HOME": str(lab.directory)} | env,
        )

    def modes(self):
        return termios.tcgetattr(self._slave)

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def pump(self, timeout_s=0.05):
        while self._master is not None and select.select([self._master], [], [], timeout_s)[0]:
            data = os.read(self._master, 1 << 16)
            self.output += data
            self._stream.feed(data)
            timeout_s = 0

    def until(self, check, timeout_s=TIMEOUT_S):
        """`check` is a piece of text, or a function of the whole screen's text."""
        deadline = time.monotonic() + timeout_s
        while not (check(self.text) if callable(check) else check in self.text):
            assert time.monotonic() < deadline, f"{check!r} never showed:\n{self.text}"
            self.pump()
        return self.text

    def until_textual_is_live(self):
        """The first page, which is drawn before Textual loads, has no footer."""
        return self.until(lambda text: "LIVE" in text and "? help" in text)

    def type(self, keys):
        os.write(self._master, keys if isinstance(keys, bytes) else keys.encode())

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._slave, (rows, columns))

    def wait(self):
        self.until(lambda _: self.process.poll() is not None)
        self.pump(0)
        return self.process.returncode

    def stop_output(self):
        termios.tcflow(self._slave, termios.TCOOFF)

    def stall(self):
        """Stop the terminal's output, and make vmtop draw until its write blocks."""
        self.stop_output()
        self.type("23" * 200)
        self.until_a_write_blocks()

    def until_a_write_blocks(self):
        def is_writing(thread):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has ended.
                return (thread / "syscall").read_text().startswith(("1 0x1 ", "1 0x2 "))

        threads = Path(f"/proc/{self.process.pid}/task")
        wait_for(lambda: any(map(is_writing, threads.iterdir())), "a blocked write")

    def start_output(self):
        termios.tcflow(self._slave, termios.TCOON)

    def hang_up(self):
        os.close(self._master)
        self._master = None

    def _close(self):
        os.close(self._slave)
        if self._master is not None:
            self.hang_up()
