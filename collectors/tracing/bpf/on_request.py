"""The base class of BPF collectors that run only on request."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf.module import Module, Part, find_tracefs
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.formatting import name_some
from vmtop.sample.core import DENIED, MISSING, STARTING, UNUSED

T = TypeVar("T")

DISCOVERY_S = 5.0


class OnRequest(Collector[T]):
    idle: str  # The source's detail text until a request arrives.

    def __init__(self, fs: HostFs, guests: Guests, off: str) -> None:
        self._fs, self._guests, self._off = fs, guests, off
        self._task: asyncio.Task[None] | None = None
        self._progress = "compiling"

    def result(self) -> Result[T] | None:
        raise NotImplementedError

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self.close()
        self._task, self._progress = asyncio.create_task(work), "compiling"

    async def collect(self) -> Result[T]:
        task = self._task
        error = task.exception() if task and task.done() else None
        if isinstance(error, Unavailable):
            raise Unavailable(error.status, error.detail, error.fix)
        if isinstance(error, OSError):
            raise Unavailable(DENIED, f"cannot attach: {error.strerror}")
        if error:
            raise error.with_traceback(None)
        if result := self.result():
            return result
        if task and not task.done():
            raise Unavailable(STARTING, self._progress)
        raise Unavailable(UNUSED, self.idle)

    async def _find(self, wanted: str) -> Guest:
        """Find a VM by key, label or name. A request may arrive before discovery is complete."""
        deadline_s = time.monotonic() + DISCOVERY_S
        while not self._guests.complete and time.monotonic() < deadline_s:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        found = [g for g in self._guests.all if wanted in (g.key, g.label, g.vm.name)]
        if not found:
            raise Unavailable(MISSING, f"no VM is called {wanted}")
        if len(found) > 1:
            labels = name_some([guest.label for guest in found])
            raise Unavailable(
                MISSING, f"{len(found)} VMs are called {wanted}; name one of {labels}"
            )
        return found[0]

    async def _compile(self, part: Part, pid: int = 0) -> Module:
        if self._off:
            raise Unavailable(MISSING, f"it needs BPF, which is {self._off}")
        return await in_thread(lambda: Module(find_tracefs(self._fs), [part], pid))

    def close(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
