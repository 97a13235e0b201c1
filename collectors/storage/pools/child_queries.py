"""Makes calls that can hang with a store in a child process.

Such a call cannot be interrupted, and a thread that is stuck in one would keep the agent from
exiting.
"""

import contextlib
import errno
import math
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import IO, NamedTuple, cast

from vmtop.collectors.storage.pools import query_process

HUNG_AFTER_S, UNNEEDED_AFTER_S = 2.0, 30.0
# A later answer is picked up in the next tick. The first poll runs before the first sample.
WAIT_S, FIRST_WAIT_S = 0.05, 0.7

Answer = bytes | OSError


class Query(NamedTuple):
    """Reads a file, or makes an ioctl on it."""

    path: str
    request: int | None = None
    argument: bytes = b""
    # If the ioctl fills a second buffer: the offset of its address in `argument`, and its size.
    output: tuple[int, int] | None = None


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", query_process.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
        )
        self._queries = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self._has_started = self.ended = False
        self._unsent: Query | None = None
        self.sent_s = math.inf

    def ask(self, query: Query) -> None:
        self._unsent, self.sent_s = query, math.inf

    def receive(self, deadline_s: float) -> Answer | None:
        """Sends the query only to a child that has started, so that a slow start is no hang."""
        if not self._has_started:
            if (greeting := self._read(deadline_s)) != b"":
                return greeting
            self._has_started = True
        if self._unsent:
            with contextlib.suppress(BrokenPipeError):  # Reading reports it.
                pickle.dump(tuple(self._unsent), self._queries)
                self._queries.flush()
            self._unsent, self.sent_s = None, time.monotonic()
        return self._read(deadline_s)

    def _read(self, deadline_s: float) -> Answer | None:
        ready = select.poll()
        ready.register(self._answers, select.POLLIN)
        if not ready.poll(max(deadline_s - time.monotonic(), 0) * 1000):
            return None
        try:
            return cast(Answer, pickle.load(self._answers))
        except (EOFError, pickle.UnpicklingError):
            self.ended = True
            return OSError(errno.ECHILD, "the process that made the query has ended")

    def close(self, wait: bool) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._queries.close()
        self._answers.close()
        if wait:
            self._process.wait()


class ChildQueries:
    """Repeats one query for each key, one at a time.

    A query that hangs keeps its child, and is not repeated until it returns. Another child takes
    over the other keys, unless there are `max_children` already.
    """

    def __init__(self, every_s: float, max_children: int = 1) -> None:
        self._every_s, self._max_children = every_s, max_children
        self._idle: _Child | None = None
        self._busy: dict[str, _Child] = {}
        self._asked_s: dict[str, float] = {}
        self._wait_s = FIRST_WAIT_S
        self._needed_s = -math.inf

    def hangs(self, key: str) -> bool:
        return key in self._busy and time.monotonic() - self._busy[key].sent_s > HUNG_AFTER_S

    def hurry(self, key: str) -> None:
        """Makes the key's query due."""
        self._asked_s.pop(key, None)

    def poll(self, queries: Mapping[str, Query]) -> dict[str, Answer]:
        """Starts the queries that are due, and returns the answers that are new."""
        start_s, answers = time.monotonic(), dict[str, Answer]()
        deadline_s, self._wait_s = start_s + self._wait_s, WAIT_S
        for key in list(self._busy):
            self._receive(key, start_s if self.hangs(key) else deadline_s, answers)
        self._asked_s = {k: s for k, s in self._asked_s.items() if k in queries}
        asked_s = {key: self._asked_s.get(key, -math.inf) for key in queries}
        for key in sorted(queries, key=asked_s.__getitem__):
            if len(self._busy) >= self._max_children or not all(map(self.hangs, self._busy)):
                break
            if key not in self._busy and start_s - asked_s[key] >= self._every_s:
                self._busy[key], self._idle = self._idle or _Child(), None
                self._asked_s[key] = time.monotonic()
                self._busy[key].ask(queries[key])
                self._receive(key, deadline_s, answers)
        if queries:
            self._needed_s = start_s
        elif self._idle and start_s - self._needed_s >= UNNEEDED_AFTER_S:
            self._idle.close(wait=True)
            self._idle = None
        return {key: answer for key, answer in answers.items() if key in queries}

    def _receive(self, key: str, deadline_s: float, answers: dict[str, Answer]) -> None:
        if (answer := self._busy[key].receive(deadline_s)) is None:
            return
        answers[key], child = answer, self._busy.pop(key)
        if self._idle or child.ended:
            child.close(wait=True)
        else:
            self._idle = child

    def close(self) -> None:
        for child in self._busy.values():
            child.close(wait=False)
        if self._idle:
            self._idle.close(wait=True)
