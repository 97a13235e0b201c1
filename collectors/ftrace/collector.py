"""Owns the trace instances and the tasks that read them."""

import asyncio
import os
import threading

from vmtop.collectors import kernelfs
from vmtop.collectors.base import RUN_AS_ROOT, Collector, Result, Unavailable, in_thread
from vmtop.collectors.ftrace import block, exits
from vmtop.collectors.ftrace.instance import Instance, sweep
from vmtop.collectors.guests.guest import Guests
from vmtop.collectors.hostfs import HostFs
from vmtop.sample.core import DENIED, MISSING, UNUSED
from vmtop.sample.trace import FTRACE, Trace
from vmtop.sample.vms import THREADS


class FtraceCollector(Collector[Trace]):
    """Exits and block events are thinned out in different ways, so each has its own instance."""

    source = FTRACE
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests, budget: float) -> None:
        self._fs, self._guests, self._budget = fs, guests, budget
        self._instances: dict[str, Instance] = {}
        self._making, self._closed = threading.Lock(), False
        self._tasks: list[asyncio.Task[None]] = []
        self._block: block.BlockTracer | None = None
        self._exits: exits.ExitTracer | None = None
        self._refusal: tuple[str, str, str] | None = None

    async def collect(self) -> Result[Trace]:
        if not self._budget:
            raise Unavailable(UNUSED, "switched off with --trace-budget 0")
        if self._refusal:
            raise Unavailable(*self._refusal)
        await self._start_tracers()
        for task in self._tasks:
            if task.done():
                task.result()
        if not (self._block or self._exits):
            raise Unavailable(MISSING, "the kernel has no block or KVM tracepoints")
        trace = Trace(
            self._exits.snapshot() if self._exits else None,
            self._block.snapshot() if self._block else None,
        )
        return Result(trace, detail=self._describe(trace))

    async def _start_tracers(self) -> None:
        if instance := await self._new_instance("block", block.EVENTS):
            self._block = block.BlockTracer(instance, self._budget / 2)
            self._tasks.append(asyncio.create_task(self._block.run()))
        wanted = any(guest.vm.accelerator == "kvm" for guest in self._guests.all)
        if wanted and (instance := await self._new_instance("exits", exits.EVENTS)):
            self._exits = exits.ExitTracer(instance, self._guests, self._budget / 2)
            self._tasks.append(asyncio.create_task(self._exits.run()))

    async def _new_instance(self, purpose: str, events: tuple[str, ...]) -> Instance | None:
        if purpose in self._instances:
            return None
        try:
            return await in_thread(lambda: self._make(purpose, events))
        except PermissionError as error:  # Every refusal is logged, so ask once.
            self._refusal = (DENIED, "tracing needs root", RUN_AS_ROOT)
            if os.geteuid() == 0:
                self._refusal = (DENIED, "the kernel refuses tracing, even to root", "")
            raise Unavailable(*self._refusal) from error

    def _make(self, purpose: str, events: tuple[str, ...]) -> Instance | None:
        tracefs = kernelfs.locate(self._fs, "tracefs", "/kernel/tracing")
        with self._making:
            if self._closed:
                return None
            sweep(tracefs)
            instance = self._instances[purpose] = Instance(tracefs, purpose)
            return instance if instance.enable(*events) else None

    def _describe(self, trace: Trace) -> str:
        notes = []
        if self._exits and (share := self._exits.share()) < 1 and trace.exits and trace.exits.seen:
            notes.append(f"sampling exits {share:.1%} of the time")
        if trace.block and any(device.sampled for device in trace.block.devices.values()):
            notes.append("sampling block requests")
        if lost := sum(part.lost for part in (trace.exits, trace.block) if part):
            notes.append(f"{lost:,} events lost")
        return ", ".join(notes) or "every event is read"

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        with self._making:
            self._closed = True
            for instance in self._instances.values():
                instance.close()
