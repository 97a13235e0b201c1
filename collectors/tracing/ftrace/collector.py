"""Runs a tracer for each part of a Trace that is needed and that BPF does not provide."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.ftrace.block import BlockTracer
from vmtop.collectors.tracing.ftrace.exits import ExitTracer
from vmtop.collectors.tracing.ftrace.instance import Instance, Instances
from vmtop.collectors.tracing.ftrace.runq import RunqTracer
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import MISSING, UNUSED
from vmtop.sample.trace import FTRACE, Trace
from vmtop.sample.vms import THREADS, Process, ThreadTimes

T = TypeVar("T", BlockTracer, ExitTracer, RunqTracer)

# Scheduler events are frequent, so they are traced only while a VM's thread waits this much.
WAITING_SHARE = 0.02
LINGER_S = 30


def _threads(process: Process) -> Iterator[ThreadTimes]:
    for each in (process.vcpus, process.iothreads, process.vhosts, process.kernel_vhosts):
        yield from each.values()
    if process.main:
        yield process.main


class _Part(Generic[T]):
    """One tracer. Each samples in a different way, so each has its own trace instance."""

    def __init__(self, name: str, events: tuple[str, ...], make: Callable[[Instance], T]) -> None:
        self._name, self._events = name, events
        self._make: Callable[[Instance], T] = make
        self.tracer: T | None = None
        self.exists = True
        self._task: asyncio.Task[None] | None = None

    async def set_running(self, instances: Instances, wanted: bool) -> None:
        if self._task and self._task.done():
            self._task.result()
        if wanted == (self.tracer is not None) or not self.exists:
            return
        instance = await instances.get(self._name)
        self.stop()
        instance.switch(on=False)
        self.exists = await in_thread(lambda: instance.enable(*self._events, on=wanted))
        instance.read()
        if wanted and self.exists:
            self.tracer = self._make(instance)
            self._task = asyncio.create_task(self.tracer.run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self.tracer = None


class FtraceCollector(Collector[Trace]):
    source = FTRACE
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests, budget: float, covered: set[str]) -> None:
        self._guests, self._budget, self._covered = guests, budget, covered
        self._exit_coverage = guests.ftrace_exits.claim()
        self._mmio_storms = guests.ftrace_mmio_storms.claim()
        self._instances, self._owners = Instances(fs), Owners(fs, guests)
        owners = self._owners
        self._block = _Part(
            "block", BlockTracer.events, lambda i: BlockTracer(i, budget * 0.4, owners)
        )
        self._exits = _Part(
            "exits", ExitTracer.events, lambda i: ExitTracer(i, budget * 0.4, owners)
        )
        self._runq = _Part("runq", RunqTracer.events, lambda i: RunqTracer(i, budget * 0.2, owners))
        self._waits: dict[int, int] = {}
        self._checked_ns, self._waited_s = 0, -LINGER_S

    async def collect(self) -> Result[Trace]:
        if not self._budget:
            raise Unavailable(UNUSED, "switched off with --trace-budget 0")
        self._owners.forget()
        uses_kvm = any(guest.vm.accelerator == "kvm" for guest in self._guests.all)
        await self._block.set_running(self._instances, "block" not in self._covered)
        await self._exits.set_running(self._instances, "exits" not in self._covered and uses_kvm)
        await self._runq.set_running(
            self._instances, "runq" not in self._covered and self._threads_wait()
        )
        if not (self._block.exists or (uses_kvm and self._exits.exists)):
            raise Unavailable(MISSING, "the kernel has no block or KVM tracepoints")
        trace = Trace(
            self._exits.tracer.snapshot() if self._exits.tracer else None,
            self._block.tracer.snapshot() if self._block.tracer else None,
            self._runq.tracer.snapshot() if self._runq.tracer else None,
        )
        exits = self._exits.tracer
        self._exit_coverage.replace_all(exits.totals.coverage() if exits else {})
        self._mmio_storms.replace_all(exits.totals.mmio_storms if exits else {})
        return Result(trace, detail=self._describe(trace))

    def _threads_wait(self) -> bool:
        now_ns, before = time.monotonic_ns(), self._waits
        processes = filter(
            None, (self._guests.threads[guest.key].process for guest in self._guests.all)
        )
        self._waits = {t.tid: t.wait_ns for process in processes for t in _threads(process)}
        limit_ns, self._checked_ns = (now_ns - self._checked_ns) * WAITING_SHARE, now_ns
        if any(ns - before.get(tid, ns) > limit_ns for tid, ns in self._waits.items()):
            self._waited_s = now_ns // 10**9
        return now_ns // 10**9 - self._waited_s < LINGER_S

    def _describe(self, trace: Trace) -> str:
        if trace == Trace(None, None):
            return "stands by while bpf works"
        notes = []
        exits, runq = self._exits.tracer, self._runq.tracer
        if exits and exits.share() < 1 and trace.exits and trace.exits.seen:
            notes.append(f"sampling exits {exits.share():.1%} of the time")
        if runq and runq.share() < 1:
            notes.append(f"sampling run queues {runq.share():.1%} of the time")
        if trace.block and any(device.sampled for device in trace.block.devices.values()):
            notes.append("sampling block requests")
        if lost := sum(part.lost for part in (trace.exits, trace.block, trace.runq) if part):
            notes.append(f"{lost:,} events lost")
        return ", ".join(notes) or "every event is read"

    def close(self) -> None:
        for part in (self._block, self._exits, self._runq):
            part.stop()
        self._instances.close()
