"""The always-on BPF probes. While they compile, or if they fail, ftrace is used instead."""

import asyncio
import os
import time

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf import bcc, block, exits, locks, runq
from vmtop.collectors.tracing.bpf.module import BTF, Module, Part, find_tracefs
from vmtop.collectors.tracing.bpf.tallies import Counter
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import DENIED, OK, PARTIAL, STARTING, UNUSED
from vmtop.sample.trace import BPF, Trace
from vmtop.sample.vms import THREADS

AFTER_FIRST_PAINT_S = 1.0
RETRY_S = 3.0
PARTS: dict[str, Part] = {
    "block": block.PART,
    "exits": exits.PART,
    "runq": runq.PART,
    "locks": locks.PART,
}

Probes = block.BlockProbes | exits.ExitProbes | runq.RunqProbes | locks.LockProbes


class BpfCollector(Collector[Trace]):
    """Adds the name of each part of a Trace that it provides to `covered`, for ftrace to skip."""

    source = BPF
    after = (THREADS,)

    def __init__(
        self, fs: HostFs, guests: Guests, budget: float, off: str, covered: set[str]
    ) -> None:
        self._fs, self._guests, self._budget = fs, guests, budget
        self._off, self._covered = off, covered
        self._owners = Owners(fs, guests)
        self._exit_coverage = guests.bpf_exits.claim()
        self._loading: asyncio.Task[Module] | None = None
        self._module: Module | None = None
        self._block: block.BlockProbes | None = None
        self._exits: exits.ExitProbes | None = None
        self._runq: runq.RunqProbes | None = None
        self._locks: locks.LockProbes | None = None
        self._probes_by_kind: dict[int, Probes] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: Unavailable | None = None
        self._last = Trace(None, None)

    async def collect(self) -> Result[Trace]:
        if self._off:
            raise Unavailable(UNUSED, self._off)
        module = self._module or await self._await_module()
        await self._check_tasks()
        self._owners.forget()
        self._start_probes(module)
        self._drain()
        time_ns = time.monotonic_ns()
        running = list(dict.fromkeys(self._probes_by_kind.values()))
        for probes in running:
            probes.account_pending()
        if self._runq:
            self._runq.watch()
        if self._block:
            self._block.totals.lost = module.count(Counter.LOST)
        trace = Trace(
            self._exits.totals.snapshot() if self._exits else None,
            self._block.totals.snapshot() if self._block else None,
            self._runq.totals.snapshot() if self._runq else None,
            sum(probes.cost_ns for probes in running),
            self._locks.snapshot() if self._locks else None,
        )
        # A part counts as covered from its second reading on, which is when it has rates.
        self._covered.update(part for part in PARTS if getattr(self._last, part))
        self._last = trace
        if self._exits:
            self._exit_coverage.replace_all(self._exits.totals.coverage())
        return Result(trace, *self._describe(module, trace), time_ns=time_ns)

    async def _await_module(self) -> Module:
        if self._loading is None:
            tracefs = await in_thread(lambda: find_tracefs(self._fs))
            self._loading = asyncio.create_task(self._load(tracefs))
        if not self._loading.done():
            raise Unavailable(STARTING, "compiling")
        if isinstance(error := self._loading.exception(), Unavailable):
            # A new exception: raising the same one on every tick would keep growing its traceback.
            raise Unavailable(error.status, f"{error.detail}, so ftrace stands in", error.fix)
        self._module = self._loading.result()
        return self._module

    async def _load(self, tracefs: str) -> Module:
        has_btf = await in_thread(lambda: os.path.exists(BTF))
        parts = [part for part in PARTS.values() if has_btf or not part.structs]
        await asyncio.sleep(AFTER_FIRST_PAINT_S)
        try:
            return await in_thread(lambda: Module(tracefs, parts))
        except bcc.Killed:  # Retry only once, because the cause may be a lack of memory.
            await asyncio.sleep(RETRY_S)
            return await in_thread(lambda: Module(tracefs, parts))

    def _start_probes(self, module: Module) -> None:
        budget, owners, guests = self._budget / len(PARTS), self._owners, self._guests.all
        if not self._block and all(map(module.has, block.PART.hooks)):
            self._block = block.BlockProbes(module, budget, owners)
            self._start(self._block, block.KINDS)
        uses_kvm = any(guest.vm.accelerator == "kvm" for guest in guests)
        if not self._exits and uses_kvm and module.has(exits.EXIT):
            self._exits = exits.ExitProbes(module, self._drain, budget, owners)
            self._start(self._exits, exits.KINDS)
        if not self._runq and guests and all(map(module.has, runq.PART.hooks)):
            self._runq = runq.RunqProbes(module, self._drain, budget, owners)
            self._start(self._runq, runq.KINDS)
        if not self._locks and guests and all(map(module.has, locks.PART.hooks)):
            self._locks = locks.LockProbes(module, self._drain, budget, owners)
            self._start(self._locks, locks.KINDS)

    def _start(self, probes: Probes, kinds: tuple[int, ...]) -> None:
        self._probes_by_kind |= dict.fromkeys(kinds, probes)
        self._tasks.append(asyncio.create_task(probes.run()))

    def _drain(self) -> None:
        for tally in self._module.take() if self._module else ():
            self._probes_by_kind[tally.kind].pending.append(tally)

    async def _check_tasks(self) -> None:
        """If a probe's task has failed, detach all probes and do not retry."""
        error = next((task.exception() for task in self._tasks if task.done()), None)
        if error:
            self.close()
            self._tasks = []
            self._covered.clear()
            why = error.strerror if isinstance(error, OSError) else repr(error)
            self._failure = Unavailable(DENIED, f"cannot attach ({why}), so ftrace stands in")
            for probes in set(self._probes_by_kind.values()):
                await in_thread(probes.detach)
        if self._failure:
            raise Unavailable(self._failure.status, self._failure.detail)

    def _describe(self, module: Module, trace: Trace) -> tuple[str, str]:
        notes = [
            f"sampling {what} {probes.share:.1%} of the time"
            for what, probes in (
                ("exits", self._exits),
                ("run queues", self._runq),
                ("locks", self._locks),
            )
            if probes and probes.share < 1
        ]
        if trace.block and any(device.sampled for device in trace.block.devices.values()):
            notes.append("sampling block requests")
        if lost := module.count(Counter.LOST):
            notes.append(f"{lost:,} events lost")
        if module.refused:
            return PARTIAL, ", ".join([*notes, f"the kernel refuses {', '.join(module.refused)}"])
        if not self._block:
            return PARTIAL, ", ".join([*notes, "no block probes: the kernel has no BTF"])
        return OK, ", ".join(notes) or "every event is counted"

    def close(self) -> None:
        for task in (*self._tasks, self._loading):
            if task:
                task.cancel()
