"""What a collector is, and how it reports trouble."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from vmtop.collectors.system.blocking_calls import in_turn
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.sample.core import OK, Source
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
    """A source has nothing to give. `fix` is the command that would change that."""

    def __init__(self, status: str, detail: str, fix: str = "") -> None:
        super().__init__(detail)
        self.status, self.detail, self.fix = status, detail, fix


class Collector(Generic[T]):
    source: Source[T]
    after: tuple[Source[Any], ...] = ()  # In each tick, these get a head start.
    walk: ProcessWalk | None = None

    async def collect(self) -> Result[T]:
        """Read the source once. Never called again before it returns, or `rounds` gives up."""
        raise NotImplementedError

    def obey(self, request: Request) -> None:
        """Every collector is shown every request of the viewer."""

    def close(self) -> None:
        """Undo whatever would outlive the process."""


class BlockingCollector(Collector[T]):
    """A collector of files, any of which may hang on a sick host."""

    def read(self) -> Result[T]:
        raise NotImplementedError

    async def collect(self) -> Result[T]:
        return await in_turn(self.read)


async def in_thread(function: Callable[[], T]) -> T:
    """For a slow call. Unlike with asyncio.to_thread, one that hangs does not hold up exit."""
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
