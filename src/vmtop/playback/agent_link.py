"""Keeps an agent running, and reads its samples."""

import contextlib
import io
import math
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Self, cast

import msgspec
from msgspec.structs import replace

from vmtop.errors import VmtopError
from vmtop.playback.deadline import TimedPipe
from vmtop.playback.launchers import Launcher, SshLauncher
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Tree
from vmtop.scratch import scratch_file

EXIT_WAIT_S = 5.0
HEALTHY_SAMPLES = 3  # After this many, an agent counts as healthy and the backoff is reset.


class Timeouts(NamedTuple):
    """In seconds. The defaults wait and retry forever."""

    start_s: float = math.inf  # From the start of ssh or the agent to the first sample.
    typing_s: float = 0  # Added to start_s when a user may be answering a prompt.
    silence_s: float = math.inf  # For each later sample, beyond the interval.
    retry_s: float = math.inf  # How long after the last sample to keep restarting the agent.


class _AgentProcess:
    """One agent process and its pipes."""

    def __init__(
        self, launcher: Launcher, settings: protocol.Settings, may_ask: bool, timeouts: Timeouts
    ) -> None:
        self._launcher, self._may_ask, self._errors = launcher, may_ask, scratch_file()
        arguments = ["agent", "--settings", msgspec.json.encode(settings).decode()]
        self._process = subprocess.Popen(
            launcher.command(arguments, may_ask),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=not launcher.needs_terminal(may_ask),
        )
        self.requests = cast(IO[bytes], self._process.stdin)
        self._pipe = TimedPipe(cast(IO[bytes], self._process.stdout))
        self.stream = io.BufferedReader(self._pipe)
        self._silence_s, self._timed_out = settings.interval_s + timeouts.silence_s, False
        self._set_timeout(timeouts.start_s)
        self.is_up: bool | None = None  # None until the greeting has arrived or failed.
        self._greeting = threading.Lock()
        self._failure = ""

    def _set_timeout(self, seconds: float) -> None:
        self._timeout_s, self._pipe.deadline_s = seconds, time.monotonic() + seconds

    def wait_until_up(self) -> bool:
        with self._greeting:
            if self.is_up is None:
                try:
                    self.is_up = self._launcher.read_greeting(
                        self.stream, self.requests, self._may_ask, self._pipe.deadline_s
                    )
                except (BrokenPipeError, TimeoutError) as error:
                    self.is_up, self._timed_out = False, isinstance(error, TimeoutError)
        return self.is_up

    def trees(self) -> Iterator[Tree]:
        """Yields samples until the agent exits or times out."""
        try:
            for tree in protocol.decode(self.stream):
                yield tree
                self._set_timeout(self._silence_s)
        except TimeoutError:
            self._timed_out = True

    def failure(self) -> str:
        with self._greeting:
            if not self._failure:
                self.close_stdin()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(0 if self._timed_out else 1)
                self._errors.seek(0)
                *_, last = "", *self._errors.read().decode(errors="replace").strip().splitlines()
                launcher, was_up, last = self._launcher, bool(self.is_up), last[:300]
                if self._timed_out:
                    self._failure = launcher.explain_silence(was_up, self._timeout_s, last)
                    launcher.stop(self._process)
                else:
                    self._failure = launcher.explain(was_up, self._process.returncode or 0, last)
        return self._failure

    def close_stdin(self) -> None:
        with contextlib.suppress(OSError):
            self.requests.close()

    def finish(self, deadline_s: float) -> None:
        """Waits for the agent to clean up and close its stdout, then stops what is left."""
        poller = select.poll()
        poller.register(self.stream, select.POLLHUP)
        if not self._timed_out and (self.is_up or not isinstance(self._launcher, SshLauncher)):
            poller.poll(max(0, deadline_s - time.monotonic()) * 1000)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(max(0, deadline_s - time.monotonic()))
        self._launcher.stop(self._process)

    def release(self) -> None:
        for file in (self.stream, self._process.stdout, self._errors):
            cast(IO[bytes], file).close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


class AgentLink:
    """The connection to an agent, which is restarted if it is killed or the connection drops.

    The agent exits when its stdin closes, so it never outlives this process.
    """

    def __init__(
        self,
        settings: protocol.Settings,
        launcher: Launcher | None = None,
        may_ask: bool = True,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._timeouts = timeouts or Timeouts()
        self._settings, self._launcher = settings, launcher or Launcher()
        self._persistent, self._unsent = protocol.Request(), list[protocol.Request]()
        self._closed, self._lock = threading.Event(), threading.Lock()
        self.on_trouble: Callable[[str], None] = lambda _: None
        self._agent = self._start(may_ask)

    def _start(self, may_ask: bool) -> _AgentProcess:
        timeouts = self._timeouts
        if may_ask and os.isatty(0):
            timeouts = timeouts._replace(start_s=timeouts.start_s + timeouts.typing_s)
        return _AgentProcess(self._launcher, self._settings, may_ask, timeouts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def try_connect(self) -> str:
        """Waits for the agent's greeting. Returns why it failed, or an empty string."""
        if not (agent := self._agent).wait_until_up():
            return agent.failure()
        self._flush()
        return ""

    def wait_until_up(self) -> None:
        if failure := self.try_connect():
            raise VmtopError(failure)

    def restart(self, may_ask: bool = False) -> None:
        with self._lock, contextlib.suppress(OSError):  # For example, out of memory.
            if not self._closed.is_set():
                self._agent.finish(0)
                self._agent = self._start(may_ask)
                self._unsent.insert(0, self._persistent)

    def trees(self) -> Iterator[Tree]:
        delays_s, last_sample_s = self._launcher.restart_delays_s(), time.monotonic()
        while True:
            for count, tree in enumerate(() if self.try_connect() else self._agent.trees()):
                delays_s = (
                    self._launcher.restart_delays_s() if count == HEALTHY_SAMPLES else delays_s
                )
                yield tree
                last_sample_s = time.monotonic() if count >= HEALTHY_SAMPLES - 1 else last_sample_s
            if self._closed.is_set():
                return
            delay_s = next(delays_s, None)
            if (
                delay_s is None
                or time.monotonic() + delay_s > last_sample_s + self._timeouts.retry_s
            ):
                raise VmtopError(self._agent.failure())
            self.on_trouble(f"{self._agent.failure().rstrip('.')}; trying again")
            if self._closed.wait(delay_s):
                return
            self.restart()

    def send(self, request: protocol.Request) -> None:
        """What is no single action is also remembered, and sent to a restarted agent."""
        lasting = "interval_s", "trace", "focus", "suspects", "usage"
        given = {name: getattr(request, name) for name in lasting}
        with self._lock:
            self._persistent = replace(
                self._persistent, **{k: v for k, v in given.items() if v is not None}
            )
            self._unsent.append(request)
        self._flush()

    def _flush(self) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            while self._agent.is_up and self._unsent:
                self._agent.requests.write(msgspec.json.encode(self._unsent.pop(0)) + b"\n")
                self._agent.requests.flush()

    def close_stdin(self) -> None:
        with self._lock:
            self._closed.set()
            self._agent.close_stdin()

    def close(self, deadline_s: float | None = None) -> None:
        self.close_stdin()
        self._agent.finish(deadline_s or time.monotonic() + EXIT_WAIT_S)

    def release(self) -> None:
        """After `close`, frees the descriptors and reaps the agent. No thread may be reading."""
        self._agent.release()
