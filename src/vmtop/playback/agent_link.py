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
SOUND_SAMPLES = 3  # An agent that has sent so many counts as sound.


class Timeouts(NamedTuple):
    """In seconds. The defaults wait and retry for ever."""

    start_s: float = math.inf  # From the start of ssh or the agent to the first sample.
    typing_s: float = 0  # More, where a user may be answering a prompt.
    silence_s: float = math.inf  # For each later sample, beyond the interval.
    retry_s: float = math.inf  # After the last sample, for starting another agent.


class _Run:
    """One start of an agent."""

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
        self._allow(timeouts.start_s)
        self.is_up: bool | None = None  # None until it has greeted, or failed to.
        self._greeting = threading.Lock()
        self._failure = ""

    def _allow(self, seconds: float) -> None:
        self._allowed_s, self._pipe.deadline_s = seconds, time.monotonic() + seconds

    def wait_until_up(self) -> bool:
        with self._greeting:
            if self.is_up is None:
                try:
                    self.is_up = self._launcher.greet(
                        self.stream, self.requests, self._may_ask, self._pipe.deadline_s
                    )
                except (BrokenPipeError, TimeoutError) as error:
                    self.is_up, self._timed_out = False, isinstance(error, TimeoutError)
        return self.is_up

    def trees(self) -> Iterator[Tree]:
        """Until the agent ends, or is silent for too long."""
        try:
            for tree in protocol.decode(self.stream):
                yield tree
                self._allow(self._silence_s)
        except TimeoutError:
            self._timed_out = True

    def failure(self) -> str:
        with self._greeting:
            if not self._failure:
                self.hang_up()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(0 if self._timed_out else 1)
                self._errors.seek(0)
                *_, last = "", *self._errors.read().decode(errors="replace").strip().splitlines()
                launcher, was_up, last = self._launcher, bool(self.is_up), last[:300]
                if self._timed_out:
                    self._failure = launcher.explain_silence(was_up, self._allowed_s, last)
                    launcher.end(self._process)
                else:
                    self._failure = launcher.explain(was_up, self._process.returncode or 0, last)
        return self._failure

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.requests.close()

    def finish(self, deadline_s: float) -> None:
        """Once the agent has cleaned up, its stdout closes. An ssh that hangs is ended."""
        ending = select.poll()
        ending.register(self.stream, select.POLLHUP)
        if not self._timed_out and (self.is_up or not isinstance(self._launcher, SshLauncher)):
            ending.poll(max(0, deadline_s - time.monotonic()) * 1000)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(max(0, deadline_s - time.monotonic()))
        self._launcher.end(self._process)

    def release(self) -> None:
        for file in (self.stream, self._process.stdout, self._errors):
            cast(IO[bytes], file).close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


class AgentLink:
    """The agent ends when its stdin closes, however this process ends. If it ends earlier, as by
    the OOM killer or a dropped connection, it is started again."""

    def __init__(
        self,
        settings: protocol.Settings,
        launcher: Launcher | None = None,
        may_ask: bool = True,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._timeouts = timeouts or Timeouts()
        self._settings, self._launcher = settings, launcher or Launcher()
        self._lasting, self._unsent = protocol.Request(), list[protocol.Request]()
        self._closed, self._lock = threading.Event(), threading.Lock()
        self.on_trouble: Callable[[str], None] = lambda _: None
        self._run = self._start(may_ask)

    def _start(self, may_ask: bool) -> _Run:
        timeouts = self._timeouts
        if may_ask and os.isatty(0):
            timeouts = timeouts._replace(start_s=timeouts.start_s + timeouts.typing_s)
        return _Run(self._launcher, self._settings, may_ask, timeouts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def try_to_come_up(self) -> str:
        """Blocks. Returns why it did not."""
        if not (run := self._run).wait_until_up():
            return run.failure()
        self._flush()
        return ""

    def wait_until_up(self) -> None:
        if failure := self.try_to_come_up():
            raise VmtopError(failure)

    def start_again(self, may_ask: bool = False) -> None:
        with self._lock, contextlib.suppress(OSError):  # As for want of memory.
            if not self._closed.is_set():
                self._run.finish(0)
                self._run = self._start(may_ask)
                self._unsent.insert(0, self._lasting)

    def trees(self) -> Iterator[Tree]:
        pauses_s, heard_s = self._launcher.pauses_s(), time.monotonic()
        while True:
            for count, tree in enumerate(() if self.try_to_come_up() else self._run.trees()):
                pauses_s = self._launcher.pauses_s() if count == SOUND_SAMPLES else pauses_s
                yield tree
                heard_s = time.monotonic() if count >= SOUND_SAMPLES - 1 else heard_s
            if self._closed.is_set():
                return
            pause_s = next(pauses_s, None)
            if pause_s is None or time.monotonic() + pause_s > heard_s + self._timeouts.retry_s:
                raise VmtopError(self._run.failure())
            self.on_trouble(f"{self._run.failure().rstrip('.')}; trying again")
            if self._closed.wait(pause_s):
                return
            self.start_again()

    def send(self, request: protocol.Request) -> None:
        """What lasts is kept for the next agent."""
        given = {name: getattr(request, name) for name in ("interval_s", "trace", "focus")}
        with self._lock:
            self._lasting = replace(
                self._lasting, **{k: v for k, v in given.items() if v is not None}
            )
            self._unsent.append(request)
        self._flush()

    def _flush(self) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            while self._run.is_up and self._unsent:
                self._run.requests.write(msgspec.json.encode(self._unsent.pop(0)) + b"\n")
                self._run.requests.flush()

    def hang_up(self) -> None:
        with self._lock:
            self._closed.set()
            self._run.hang_up()

    def close(self, deadline_s: float | None = None) -> None:
        self.hang_up()
        self._run.finish(deadline_s or time.monotonic() + EXIT_WAIT_S)

    def release(self) -> None:
        """After `close`, frees the descriptors and reaps the agent. No thread may be reading."""
        self._run.release()
