"""Starts the agent, and reads its samples."""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Self, cast

import msgspec
from msgspec.structs import replace

from vmtop.errors import VmtopError
from vmtop.sample import wire
from vmtop.sample.tree import Tree

EXIT_WAIT_S = 5.0
PAUSES_S = (1, 2, 4, 8, 16)  # Before each new start. After the last, vmtop gives up.
SOUND_SAMPLES = 3  # An agent that has sent so many counts as sound.

# Root's Python does not look in a per-user install, so it is told where ours looks.
_BOOTSTRAP = (
    "import site, sys; sys.path[:] = sys.argv.pop(1).split(':');"
    "[site.addsitedir(path) for path in sys.path[:] if path.endswith('-packages')];"
    "from vmtop.cli.main import main; sys.exit(main())"
)


def agent_command(settings: wire.Settings, sudo: bool, may_ask: bool = True) -> list[str]:
    arguments = ["agent", "--settings", msgspec.json.encode(settings).decode()]
    if not sudo:
        return [sys.executable, "-P", "-m", "vmtop", *arguments]
    if shutil.which("sudo") is None:
        raise VmtopError("--sudo needs sudo, which is not installed")
    paths = ":".join(path for path in sys.path if path)
    # -b: once it has the password, sudo leaves the terminal to us.
    # -B: root leaves no bytecode in the user's directories.
    return [
        "sudo",
        "-b" if may_ask else "-bn",
        "--",
        sys.executable,
        "-I",
        "-S",
        "-B",
        "-c",
        _BOOTSTRAP,
        paths,
        *arguments,
    ]


class AgentLink:
    """The agent ends when its stdin closes, however this process ends. If it ends earlier, as by
    the OOM killer, it is started again."""

    def __init__(self, settings: wire.Settings, sudo: bool = False) -> None:
        self._settings, self._sudo = settings, sudo and os.geteuid() != 0
        self._lasting = wire.Request()
        self._closed, self._starting = threading.Event(), threading.Lock()
        self.on_trouble: Callable[[str], None] = lambda _: None
        self._start(may_ask=True)

    def _start(self, may_ask: bool) -> None:
        self._errors = _scratch_file()
        self._process = subprocess.Popen(
            agent_command(self._settings, self._sudo, may_ask),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=not self._sudo,  # sudo asks for the password on our terminal.
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._stream = cast(IO[bytes], self._process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_up(self) -> None:
        if self._stream.readline(len(wire.GREETING)) != wire.GREETING:
            raise VmtopError(self._last_words("the agent did not start"))

    def trees(self) -> Iterator[Tree]:
        pauses_s, is_up = iter(PAUSES_S), True
        while True:
            for count, tree in enumerate(wire.decode(self._stream) if is_up else ()):
                pauses_s = iter(PAUSES_S) if count == SOUND_SAMPLES else pauses_s
                yield tree
            if self._closed.is_set():
                return
            reason = self._last_words("the agent has ended")
            if (pause_s := next(pauses_s, None)) is None:
                raise VmtopError(reason)
            self.on_trouble(f"{reason}; it is started again")
            if self._closed.wait(pause_s):
                return
            is_up = self._restart()

    def _restart(self) -> bool:
        with self._starting:
            if self._closed.is_set():
                return False
            ended = (self._requests, self._stream, self._errors)
            try:
                self._start(may_ask=False)
            except OSError:  # As for want of memory.
                return False
            for file in ended:
                with contextlib.suppress(OSError):
                    file.close()
        self.send(self._lasting)
        return self._stream.readline(len(wire.GREETING)) == wire.GREETING

    def send(self, request: wire.Request) -> None:
        """What lasts is kept for the next agent."""
        given = {name: getattr(request, name) for name in ("interval_s", "trace", "focus")}
        self._lasting = replace(self._lasting, **{k: v for k, v in given.items() if v is not None})
        with contextlib.suppress(OSError, ValueError):
            self._requests.write(msgspec.json.encode(request) + b"\n")
            self._requests.flush()

    def _last_words(self, what: str) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        if lines:
            return f"{what}: {lines[-1]}"
        code = self._process.returncode or 0
        return f"{what}: killed by signal {-code}" if code < 0 else what

    def close(self) -> None:
        """Return once the agent has cleaned up, which closes its stdout."""
        with self._starting:
            self._closed.set()
        with contextlib.suppress(OSError):
            self._requests.close()
        hang_up = select.poll()
        hang_up.register(self._stream, select.POLLHUP)
        deadline_s = time.monotonic() + EXIT_WAIT_S
        hang_up.poll(EXIT_WAIT_S * 1000)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline_s - time.monotonic()))


def _scratch_file() -> IO[bytes]:
    """In memory where possible: /tmp may be full, or on the disk that hangs."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("vmtop-agent-errors"), "w+b")
    return tempfile.TemporaryFile()
