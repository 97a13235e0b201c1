"""Runs calls that are quick on a healthy host, and may hang for ever on a sick one.

Waking a thread costs more than most reads, so the calls of one moment share one. If they take long,
another thread joins in and takes those that are left.
"""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

PATIENCE_S = 0.025

_Call = tuple[Callable[[], Any], asyncio.Future[Any]]
_idle: deque[queue.SimpleQueue[Callable[[], None]]] = deque()
_filling: dict[asyncio.AbstractEventLoop, "_Batch"] = {}


def _serve(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


def _hand_over(work: Callable[[], None]) -> None:
    if _idle:
        inbox = _idle.pop()
    else:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(work)


class _Batch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.calls: deque[_Call] = deque()
        self._ended: deque[tuple[asyncio.Future[Any], Any, Exception | None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._open = 0

    def start(self) -> None:
        del _filling[self._loop]
        self._open = len(self.calls)
        self._help()

    def _help(self) -> None:
        self._deliver()
        if self.calls:
            self._timer = self._loop.call_later(PATIENCE_S, self._help)
            _hand_over(self._work)

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                function, future = self.calls.popleft()
                try:
                    self._ended.append((future, function(), None))
                except Exception as error:
                    self._ended.append((future, None, error))
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        while self._ended:
            future, value, error = self._ended.popleft()
            self._open -= 1
            if not future.done():
                future.set_exception(error) if error else future.set_result(value)
        if self._timer and not self._open:
            self._timer.cancel()


def in_turn(function: Callable[[], T]) -> asyncio.Future[T]:
    loop = asyncio.get_running_loop()
    if loop not in _filling:
        _filling[loop] = _Batch(loop)
        loop.call_soon(_filling[loop].start)
    future: asyncio.Future[T] = loop.create_future()
    _filling[loop].calls.append((function, future))
    return future
