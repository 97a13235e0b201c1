"""Deadlines for blocking calls."""

import contextlib
import io
import math
import os
import select
import signal
import time
from collections.abc import Iterator
from typing import IO, Any


class TimedPipe(io.RawIOBase):
    """A read raises TimeoutError if no data arrives by `deadline_s`, on the monotonic clock."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self.deadline_s = pipe, math.inf
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._pipe.fileno()

    def readinto(self, buffer: Any) -> int:
        left_s = self.deadline_s - time.monotonic()
        if left_s < math.inf and not self._poll.poll(max(left_s, 0) * 1000):
            raise TimeoutError
        return os.readv(self.fileno(), [buffer])


@contextlib.contextmanager
def interrupted_at(deadline_s: float) -> Iterator[None]:
    """Raises TimeoutError in a call that takes no timeout. Only for the main thread."""
    if deadline_s == math.inf:
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError

    handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, max(deadline_s - time.monotonic(), 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
