"""The always-on BPF probes. ftrace provides a part while it compiles, or if it fails."""

import asyncio
import os
import time

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf import bcc
from vmtop.collectors.tracing.bpf.block import BlockProbes
from vmtop.collectors.tracing.bpf.exits import ExitProbes
from vmtop.collectors.tracing.bpf.locks import LockProbes
from vmtop.collectors.tracing.bpf.module import BTF, Module, find_tracefs, load_each
from vmtop.collectors.tracing.bpf.room import Room, measure_room
from vmtop.collectors.tracing.bpf.runq import RunqProbes
from vmtop.collectors.tracing.bpf.slot import Slot
from vmtop.collectors.tracing.bpf.tallies import Counter
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import ERROR, MISSING, OK, PARTIAL, STARTING, UNUSED
from vmtop.sample.trace import BPF, Trace
from vmtop.sample.vms import THREADS

AFTER_FIRST_PAINT_S = 1.0
RETRY_S = 3.0
REVIEW_EVERY_S = 10.0
KINDS = (BlockProbes, ExitProbes, RunqProbes, LockProbes)

_NO_EVENTS = Unavailable(MISSING, "the kernel lacks the tracepoints")
_NO_LOCK_EVENTS = Unavailable(UNUSED, "")  # Usual before Linux 5.19, and no fault.

_Loaded = dict[str, Module | Unavailable]


class BpfCollector(Collector[Trace]):
    """Keeps the name of each part of a Trace that it provides in `covered`, for ftrace to skip."""

    source = BPF
    after = (THREADS,)

    def __init__(
        self, fs: HostFs, guests: Guests, budget: float, off: str, covered: set[str]
    ) -> None:
        self._fs, self._guests, self._off, self._covered = fs, guests, off, covered
        self._owners = Owners(fs, guests)
        self._exit_coverage = guests.bpf_exits.claim()
        self._mmio_storms = guests.bpf_mmio_storms.claim()
        self._slots = {k.part.name: Slot(k, budget / len(KINDS), self._owners) for k in KINDS}
        self._tracefs = ""
        self._loading: asyncio.Task[_Loaded] | None = None
        self._reviewed_s: float | None = None  # When a load last ended.

    async def collect(self) -> Result[Trace]:
        if self._off:
            raise Unavailable(UNUSED, self._off)
        self._tracefs = self._tracefs or await in_thread(lambda: find_tracefs(self._fs))
        await self._keep_loaded()
        self._owners.forget()
        slots = self._slots
        for slot in slots.values():
            await slot.maintain()
        if isinstance(block := slots["block"].probes, BlockProbes):
            block.spare_budget = sum(
                s.spare_budget for s in slots.values() if s.probes is not block
            )
        time_ns = time.monotonic_ns()
        parts = {name: slot.read() for name, slot in slots.items()}
        trace = Trace(**parts, probes_ns=sum(slot.cost_ns for slot in slots.values()))
        # A part counts as covered from its second reading on, which is when it has rates.
        self._covered.difference_update(slots)
        self._covered.update(name for name, slot in slots.items() if slot.readings > 1)
        exits = slots["exits"].probes if trace.exits else None
        totals = exits.totals if isinstance(exits, ExitProbes) else None
        self._exit_coverage.replace_all(totals.coverage() if totals else {})
        self._mmio_storms.replace_all(totals.mmio_storms if totals else {})
        return Result(trace, *self._describe(), time_ns=time_ns)

    async def _keep_loaded(self) -> None:
        """Load all parts at first. Later, load those that the host has outgrown, and those whose
        events may have appeared, as KVM's do when its module is loaded for the first VM."""
        if self._loading and self._loading.done():
            loading, self._loading = self._loading, None
            for name, loaded in loading.result().items():
                await self._slots[name].install(loaded)
            self._reviewed_s = time.monotonic()
        if self._reviewed_s is None:
            slots = list(self._slots.values())
            self._loading = self._loading or asyncio.create_task(self._load(slots))
            raise Unavailable(STARTING, "compiling")
        is_time = not self._loading and time.monotonic() - self._reviewed_s > REVIEW_EVERY_S
        if is_time and (due := list(filter(self._is_due, self._slots.values()))):
            self._loading = asyncio.create_task(self._load(due))

    def _is_due(self, slot: Slot) -> bool:
        if slot.probes:
            return bool(slot.overflow)
        return not slot.failure and slot.kind.is_wanted(self._guests)

    async def _load(self, slots: list[Slot]) -> _Loaded:
        await asyncio.sleep(AFTER_FIRST_PAINT_S)
        room = await measure_room(self._fs, self._guests)
        slots = [slot for slot in slots if not slot.probes or slot.is_outgrown(room)]
        try:
            try:
                return await in_thread(lambda: self._compile(slots, room))
            except bcc.Killed:  # Retry only once, because the cause may be a lack of memory.
                await asyncio.sleep(RETRY_S)
                return await in_thread(lambda: self._compile(slots, room))
        except Unavailable as error:
            failure = error
        except OSError as error:
            failure = Unavailable(ERROR, f"cannot run bcc ({error.strerror})")
        return dict.fromkeys((slot.name for slot in slots), failure)

    def _compile(self, slots: list[Slot], room: Room) -> _Loaded:
        parts, lacking = [], _Loaded()
        for slot in slots:
            is_wanted = slot.kind.is_wanted(self._guests)
            if not any(hook.exists(self._tracefs) for hook in slot.kind.needs):
                if is_wanted:
                    lacking[slot.name] = _NO_LOCK_EVENTS if slot.kind is LockProbes else _NO_EVENTS
            elif slot.kind.part.structs and not os.path.exists(BTF):
                lacking[slot.name] = Unavailable(MISSING, "the kernel has no BTF")
            else:
                parts.append(slot.kind.part)
        return lacking | (load_each(self._tracefs, parts, room) if parts else {})

    def _describe(self) -> tuple[str, str]:
        slots = self._slots.values()
        running = [slot.probes for slot in slots if slot.probes]
        failures = [slot.failure for slot in slots if slot.failure and _fault(slot)]
        if failures and not running:  # The last, as the block probes can fail for want of BTF.
            last = failures[-1]
            raise Unavailable(last.status, f"{last.detail}, so ftrace stands in", last.fix)
        notes = [note for probes in running if (note := probes.sampling())]
        if lost := sum(probes.module.count(Counter.LOST) for probes in running):
            notes.append(f"{lost:,} events lost")
        if faults := list(filter(None, map(_fault, slots))):
            return PARTIAL, "; ".join([*faults, *filter(None, [", ".join(notes)])])
        return OK, ", ".join(notes) or "every event is counted"

    def close(self) -> None:
        for slot in self._slots.values():
            slot.cancel()
        if self._loading:
            self._loading.cancel()


def _fault(slot: Slot) -> str:
    why = slot.failure.detail if slot.failure else slot.overflow
    instead = "" if slot.kind is LockProbes else ", so ftrace stands in"
    return f"no {slot.name} probes: {why}{instead}" if why else ""
