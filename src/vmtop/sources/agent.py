"""Starts the agent, and reads its samples."""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Self, cast

import msgspec

from vmtop.errors import VmtopError
from vmtop.sample import wire
from vmtop.sample.tree import Tree

EXIT_WAIT_S = 5.0

# Root's Python does not look in a per-user install, so it is told where ours looks.
_BOOTSTRAP = (
    "import site, sys; sys.path[:] = sys.argv.pop(1).split(':');"
    "[site.addsitedir(path) for path in sys.path[:] if path.endswith('-packages')];"
    "from vmtop.cli.main import main; sys.exit(main())"
)


def agent_command(settings: wire.Settings, sudo: bool) -> list[str]:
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
        "-b",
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
    """The agent ends when its stdin closes, however this process ends."""

    def __init__(self, settings: wire.Settings, sudo: bool = False) -> None:
        sudo = sudo and os.geteuid() != 0
        self._errors = _scratch_file()
        self._process = subprocess.Popen(
            agent_command(settings, sudo),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=not sudo,  # sudo asks for the password on our terminal.
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._stream = cast(IO[bytes], self._process.stdout)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_up(self) -> None:
        if self._stream.readline(len(wire.GREETING)) != wire.GREETING:
            raise VmtopError(self._last_words("the agent did not start"))

    def trees(self) -> Iterator[Tree]:
        yield from wire.decode(self._stream)
        if not self._closed:
            raise VmtopError(self._last_words("the agent has ended"))

    def send(self, request: wire.Request) -> None:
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
        self._closed = True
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
