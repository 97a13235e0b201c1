"""The base classes of collectors, their result type, and the error for an unavailable source."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from vmtop.collectors.system.blocking_calls import in_shared_thread
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.sample.core import OK, Sample, Source
from vmtop.sample.wire.protocol import Request

T = TypeVar("T")

RUN_AS_ROOT = "vmtop --sudo"
STALE_AFTER_NS = 1_500_000_000


@dataclass(frozen=True)
class Result(Generic[T]):
    data: T
    status: str = OK
    detail: str = ""
    fix: str = ""
    time_ns: int = field(default_factory=time.monotonic_ns)


class Unavailable(Exception):
    """A source cannot be read. `fix` is the command that would make it available."""

    def __init__(self, status: str, detail: str, fix: str = "") -> None:
        super().__init__(detail)
        self.status, self.detail, self.fix = status, detail, fix


class Collector(Generic[T]):
    source: Source[T]
    after: tuple[Source[Any], ...] = ()  # Sources that it waits for, briefly, in each tick.
    walk: ProcessWalk | None = None
    # It reads what many hosts lack. While it is UNUSED, it is called only every few seconds.
    is_often_absent = False

    async def collect(self) -> Result[T]:
        """Reads the source once. Not called again until it returns or its `walk` is abandoned."""
        raise NotImplementedError

    def handle_request(self, request: Request) -> None:
        """Called on every collector for every request from the viewer."""

    def observe(self, sample: Sample) -> None:
        """Called with every finished sample, for a collector that remembers what others read. It
        runs on the event loop, perhaps while `collect` is in flight."""

    def close(self) -> None:
        """Releases whatever would outlive the process."""


class BlockingCollector(Collector[T]):
    """A collector that reads files on a worker thread, because any read may hang."""

    def read(self) -> Result[T]:
        raise NotImplementedError

    async def collect(self) -> Result[T]:
        return await in_shared_thread(self.read)


async def in_thread(function: Callable[[], T]) -> T:
    """Runs a slow call on a new thread. Unlike with asyncio.to_thread, a hang cannot block exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], value: object) -> None:
        if not future.done():
            setter(value)

    def run() -> None:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = (future.set_result, function())
        except Exception as error:
            outcome = (future.set_exception, error)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, *outcome)

    threading.Thread(target=run, daemon=True).start()
    return await future
