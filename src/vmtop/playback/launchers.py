"""Starts and stops an agent process: locally, with sudo, or through the user's OpenSSH client."""

import contextlib
import getpass
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import IO

from vmtop.errors import VmtopError
from vmtop.playback.deadline import interrupted_at
from vmtop.sample.wire import protocol

MAX_BANNER_LINES = 200  # A login script may print before the agent does.

# Root's Python does not search a per-user install, so it is given our sys.path.
_BOOTSTRAP = (
    "import site, sys; sys.path[:] = sys.argv.pop(1).split(':');"
    "[site.addsitedir(path) for path in sys.path[:] if path.endswith('-packages')];"
    "from vmtop.cli.main import main; sys.exit(main())"
)
_PASSWORD_REQUEST, _NOT_FOUND, _SSH_FAILED = b"vmtop needs a password\n", 127, 255
_SEARCH_PATH = "$PATH:/usr/local/bin:$HOME/.local/bin:$HOME"
_FIND = f"agent=$(PATH={_SEARCH_PATH}; command -v vmtop) || exit {_NOT_FOUND}"
# Without a terminal, sudo caches credentials for the other children of the same shell.
_SUDO = (
    f'sudo -n -l "$agent" >/dev/null 2>&1 || {{ echo {_PASSWORD_REQUEST.decode().strip()}; '
    "IFS= read -r word; "
    """printf '%s\\n' "$word" | sudo -S -p '' -v || exit; }; sudo -n "$agent" "$@"; exit"""
)
_NEEDS_PROMPT = ("Permission denied", "Host key verification failed", "password")


def parse_host(text: str) -> str:
    """Returns the text if it is one ssh destination, and cannot be taken for an option."""
    if re.search(r"[,;]|\S\s+\S", text) and not text.startswith("-"):
        why = ": name one host at a time, with its options in ~/.ssh/config"
    elif re.search(r"[\"'“”‘’]", text):
        why = ": leave out the quotes"
    elif not re.fullmatch(r"[^\s-]\S*", text) or not text.isprintable():
        why = ""
    else:
        return text
    raise VmtopError(f"{text!r} is not a host as ssh takes it{why}")


class Launcher:
    """Starts the agent on this host."""

    def __init__(self, sudo: bool = False) -> None:
        self.sudo = sudo and os.geteuid() != 0

    def command(self, arguments: list[str], may_ask: bool) -> list[str]:
        if not self.sudo:
            return [sys.executable, "-P", "-m", "vmtop", *arguments]
        if shutil.which("sudo") is None:
            raise VmtopError("--sudo needs sudo, which is not installed")
        # -B: root leaves no bytecode in the user's directories.
        python = ("-I", "-S", "-B", "-c", _BOOTSTRAP, ":".join(filter(None, sys.path)))
        # -b: once it has the password, sudo leaves the terminal to us.
        sudo = ("sudo", "-b" if may_ask else "-bn", "--")
        return [*sudo, sys.executable, *python, *arguments]

    def needs_terminal(self, may_ask: bool) -> bool:
        return self.sudo  # Even without a prompt: sudo caches credentials per terminal.

    def restart_delays_s(self) -> Iterator[float]:
        """The delays before consecutive restarts. After the last one, vmtop gives up."""
        return iter((1, 2, 4, 8, 16))

    def read_greeting(
        self, stream: IO[bytes], requests: IO[bytes], may_ask: bool, until_s: float
    ) -> bool:
        return stream.readline(len(protocol.GREETING)) == protocol.GREETING

    def explain(self, was_up: bool, code: int, stderr_line: str) -> str:
        what = "the agent has exited" if was_up else "the agent did not start"
        why = stderr_line or (f"killed by signal {-code}" if code < 0 else "")
        return f"{what}: {why}" if why else what

    def explain_silence(self, was_up: bool, seconds: float, stderr_line: str) -> str:
        what = "the agent sent no sample for" if was_up else "the agent did not start within"
        return f"{what} {seconds:.0f} s{stderr_line and ': '}{stderr_line}"

    def stop(self, process: "subprocess.Popen[bytes]") -> None:
        """Sends SIGTERM and never SIGKILL, because the agent must remove its tracing."""
        with contextlib.suppress(PermissionError):
            process.terminate()


class Password:
    """The sudo password of remote hosts: prompted for once, and reused for hosts and reconnects."""

    def __init__(self) -> None:
        self._password: str | None = None
        self._has_worked = False

    def record_result(self, worked: bool) -> None:
        """Forgets a password that never worked; trying it on more hosts could lock an account."""
        self._has_worked |= worked
        if not self._has_worked:
            self._password = None

    def get(self, host: str, may_ask: bool, until_s: float) -> str | None:
        if self._password is None and may_ask and os.isatty(0):
            with interrupted_at(until_s):
                self._password = getpass.getpass(f"[sudo] password on {host}: ")
        return self._password


class SshLauncher(Launcher):
    def __init__(self, host: str, sudo: Password | None) -> None:
        super().__init__()
        self.host, self._password, self._refusal = host, sudo, ""
        self._refused_password: str | None = None

    def command(self, arguments: list[str], may_ask: bool) -> list[str]:
        if shutil.which("ssh") is None:
            raise VmtopError("--host needs OpenSSH's ssh, which is not installed")
        script = f"""{_FIND}; {_SUDO if self._password else 'exec "$agent" "$@"'}"""
        options = ["ServerAliveInterval=3", "ServerAliveCountMax=3", "RemoteCommand=none"]
        options += [] if may_ask else ["BatchMode=yes", "ConnectTimeout=10"]
        remote = shlex.join(["sh", "-c", script, "sh", *arguments])  # For any login shell.
        return ["ssh", "-T", *(f"-o{option}" for option in options), "--", self.host, remote]

    def needs_terminal(self, may_ask: bool) -> bool:
        return may_ask

    def restart_delays_s(self) -> Iterator[float]:
        return itertools.chain((1, 2, 4), itertools.repeat(8))

    def read_greeting(
        self, stream: IO[bytes], requests: IO[bytes], may_ask: bool, until_s: float
    ) -> bool:
        self._refusal, word, greeted = "", None, False
        for line in itertools.islice(iter(lambda: stream.readline(4096), b""), MAX_BANNER_LINES):
            if greeted := line.endswith(protocol.GREETING):
                break
            if line.startswith(protocol.GREETING[:-2]):
                self._refusal = "its vmtop speaks a later protocol; upgrade this one"
            elif line == _PASSWORD_REQUEST and self._password:
                word = self._password.get(self.host, may_ask, until_s)
                if word is None or word == self._refused_password:
                    self._refusal, word = "sudo needs a password that vmtop does not have", None
                else:
                    os.write(requests.fileno(), os.fsencode(word) + b"\n")
            if self._refusal:
                break
        if self._password and word is not None:
            self._password.record_result(worked=greeted)
            self._refused_password = None if greeted else word
        return greeted

    def explain(self, was_up: bool, code: int, stderr_line: str) -> str:
        if code == _NOT_FOUND:
            copy = f"scp dist/vmtop {shlex.quote(self.host)}:"
            return f"{self.host} has no vmtop: install it there, or `make bundle` and `{copy}`"
        if code == _SSH_FAILED:
            what = "lost the connection to" if was_up else "cannot reach"
            return f"{what} {self.host}{stderr_line and ': '}{stderr_line}"
        return f"{self.host}: {self._refusal or super().explain(was_up, code, stderr_line)}"

    def explain_silence(self, was_up: bool, seconds: float, stderr_line: str) -> str:
        if was_up:
            return f"{self.host}: {super().explain_silence(was_up, seconds, stderr_line)}"
        why = stderr_line or f"try `ssh -v {shlex.quote(self.host)} vmtop --version`"
        return f"the login on {self.host} did not finish within {seconds:.0f} s: {why}"

    def stop(self, process: "subprocess.Popen[bytes]") -> None:
        """Stops ssh and its ProxyCommand. SIGTERM comes first, so ssh restores the terminal."""
        if process.poll() is not None:
            return
        import psutil

        children = []
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        process.wait()


def needs_prompt(failure: str) -> bool:
    """Whether the login might succeed if ssh or sudo could prompt the user."""
    return any(words in failure for words in _NEEDS_PROMPT)
