"""Runs calls that are quick on a healthy host, and may hang forever on a failing one.

Waking a thread costs more than most reads, so the calls made in one iteration of the event loop
share a thread. If they are slow, another thread is started for the remaining calls.
"""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

ADD_THREAD_AFTER_S = 0.025

_Call = tuple[Callable[[], Any], asyncio.Future[Any]]
_idle_workers: deque[queue.SimpleQueue[Callable[[], None]]] = deque()
_open_batches: dict[asyncio.AbstractEventLoop, "_Batch"] = {}


def _serve(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _idle_workers.append(inbox)


def _submit(work: Callable[[], None]) -> None:
    if _idle_workers:
        inbox = _idle_workers.pop()
    else:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(work)


class _Batch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.calls: deque[_Call] = deque()
        self._finished: deque[tuple[asyncio.Future[Any], Any, Exception | None]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._pending = 0

    def start(self) -> None:
        del _open_batches[self._loop]
        self._pending = len(self.calls)
        self._add_thread()

    def _add_thread(self) -> None:
        self._deliver()
        if self.calls:
            self._timer = self._loop.call_later(ADD_THREAD_AFTER_S, self._add_thread)
            _submit(self._work)

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                function, future = self.calls.popleft()
                try:
                    self._finished.append((future, function(), None))
                except Exception as error:
                    self._finished.append((future, None, error))
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        while self._finished:
            future, value, error = self._finished.popleft()
            self._pending -= 1
            if not future.done():
                future.set_exception(error) if error else future.set_result(value)
        if self._timer and not self._pending:
            self._timer.cancel()


def in_shared_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    loop = asyncio.get_running_loop()
    if loop not in _open_batches:
        _open_batches[loop] = _Batch(loop)
        loop.call_soon(_open_batches[loop].start)
    future: asyncio.Future[T] = loop.create_future()
    _open_batches[loop].calls.append((function, future))
    return future
