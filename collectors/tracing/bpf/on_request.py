"""The base class of BPF collectors that run only on request."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf.module import Module, Part, find_tracefs, load
from vmtop.collectors.tracing.bpf.room import measure_room, wait_for_discovery
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.formatting import name_some
from vmtop.sample.core import DENIED, MISSING, OK, PARTIAL, STARTING, UNUSED

T = TypeVar("T")


def flawed(data: T, detail: str, flaw: str) -> Result[T]:
    """A result that is partial if there is a flaw."""
    return Result(data, PARTIAL, f"{detail}; {flaw}") if flaw else Result(data, OK, detail)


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
        await wait_for_discovery(self._guests)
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
        tracefs = await in_thread(lambda: find_tracefs(self._fs))
        room = await measure_room(self._fs, self._guests)
        return (await in_thread(lambda: load(tracefs, [part], room, pid)))[0]

    def close(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
