"""Single events for the trace view, read only while the viewer requests them."""

import asyncio
import re
import time

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.system.hostfs import HostFs, as_text
from vmtop.collectors.tracing.ftrace.instance import Instance, Instances
from vmtop.collectors.tracing.ftrace.markers import TopMarkers, top_clock
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import OK, PARTIAL, UNUSED
from vmtop.sample.lines import LINES, TraceLine, TraceLines
from vmtop.sample.vms import THREADS
from vmtop.sample.wire.protocol import Request
from vmtop.tracefile.parse import BLOCK_REQUEST, parse_line

KVM_EVENTS = tuple(
    f"kvm/kvm_{name}"
    for name in ("exit", "userspace_exit", "pio", "mmio", "fast_mmio", "msi_set_irq")
)
BLOCK_EVENTS = tuple(f"block/block_{name}" for name in ("getrq", "rq_issue", "rq_complete"))
MAX_LINES = 200  # For each trace instance, in one reading.
MAX_TEXT = 200
FIRST_POLL_S, LAST_POLL_S = 0.005, 0.1
_GUEST_DATA = re.compile(r" val 0x\w+.*")
_NO_MARKERS = "QEMU's own events are left out: reading them would pause another tool's tracing"


class _LineReader:
    """Reads one trace instance. KVM has its own, or an exit storm would displace other events."""

    def __init__(self, instance: Instance, events: tuple[str, ...]) -> None:
        self._instance, self._events = instance, events
        self._task: asyncio.Task[None] | None = None
        self._rows: list[bytes] = []
        self.lost = 0

    async def take(self) -> tuple[list[bytes], bool]:
        """The lines since the last call, and whether some were left out."""
        if self._task is None:
            await in_thread(lambda: self._instance.enable(*self._events))
        self.cancel()
        self._read()
        rows, self._rows = self._rows, []
        self._task = asyncio.create_task(self._gather())
        return rows[:MAX_LINES], len(rows) > MAX_LINES

    def _read(self) -> None:
        chunk = self._instance.read()
        self._rows += chunk.text.splitlines()
        self.lost += chunk.lost

    async def _gather(self) -> None:
        """Trace until this reading has enough lines, then stop, to limit the cost to guests."""
        self._instance.switch(on=True)
        began_s, wait_s = time.monotonic(), FIRST_POLL_S
        while (count := len(self._rows)) <= MAX_LINES:
            left_s = (time.monotonic() - began_s) * (MAX_LINES / count - 1) if count else wait_s
            await asyncio.sleep(max(FIRST_POLL_S, min(wait_s, left_s)))
            self._read()
            wait_s = min(wait_s * 4, LAST_POLL_S)
        self._instance.switch(on=False)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def stop(self) -> None:
        self.cancel()
        self._instance.switch(on=False)
        await in_thread(lambda: self._instance.enable(*self._events, on=False))
        self._instance.read()


class TraceEventsCollector(Collector[TraceLines]):
    source = LINES
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests, off: str) -> None:
        self._guests, self._off = guests, off
        self._instances, self._owners = Instances(fs), Owners(fs, guests)
        self._wanted = False
        self._readers: list[_LineReader] = []
        self._markers: TopMarkers | None = None
        self._submitters: dict[tuple[str, str], str | None] = {}

    def handle_request(self, request: Request) -> None:
        self._wanted = self._wanted if request.trace is None else request.trace

    async def collect(self) -> Result[TraceLines]:
        if self._off or not self._wanted:
            while self._readers:
                await self._readers.pop().stop()
            idle = "reads single events while the trace view is open"
            raise Unavailable(UNUSED, self._off or idle)
        self._readers = self._readers or await self._start()
        taken = [await reader.take() for reader in self._readers]
        if markers := self._markers if self._qemu_traces() else None:
            marks = (await in_thread(markers.read)).splitlines()
            taken.append((marks[-MAX_LINES:], len(marks) > MAX_LINES))
        lines = TraceLines(
            self._parse([row for rows, _ in taken for row in rows]),
            sampled=any(sampled for _, sampled in taken),
            lost=sum(reader.lost for reader in self._readers),
        )
        if markers and not markers.is_harmless():
            return Result(lines, PARTIAL, _NO_MARKERS)
        first = "the first events of each interval are read"
        return Result(lines, OK, first if lines.sampled else "every event is read")

    def _qemu_traces(self) -> bool:
        files = (file for guest in self._guests.all for file in (guest.fds or {}).values())
        return any(file.endswith("/trace_marker") for file in files)

    async def _start(self) -> list[_LineReader]:
        kvm, block = await self._instances.get("kvmlines"), await self._instances.get("lines")

        def prepare() -> None:
            try:
                block.write("options/copy_trace_marker", "1")
            except FileNotFoundError:
                self._markers = TopMarkers(tracefs := self._instances.tracefs())
                for instance in (kvm, block):
                    instance.write("trace_clock", top_clock(tracefs))

        await in_thread(prepare)
        return [_LineReader(kvm, KVM_EVENTS), _LineReader(block, BLOCK_EVENTS)]

    def _parse(self, rows: list[bytes]) -> tuple[TraceLine, ...]:
        self._owners.forget()
        if len(self._submitters) > 10 * MAX_LINES:
            self._submitters.clear()
        lines = []
        for line in sorted(filter(None, map(parse_line, map(as_text, rows))), key=lambda e: e.time):
            vm = self._owners.of_thread(line.tid, b"").vm
            if line.event.startswith("block_") and (request := BLOCK_REQUEST.match(line.text)):
                key = request["device"], request["sector"]
                if line.event == "block_getrq":
                    self._submitters[key] = vm
                vm = self._submitters.get(key)  # Not the task that issues or completes it.
            text = (
                line.text if line.event == "tracing_mark_write" else _GUEST_DATA.sub("", line.text)
            )
            time_us = round(line.time * 1e6) if isinstance(line.time, float) else line.time
            lines.append(
                TraceLine(
                    time_us, line.cpu or 0, line.tid, line.task, vm, line.event, text[:MAX_TEXT]
                )
            )
        return tuple(lines)

    def close(self) -> None:
        for reader in self._readers:
            reader.cancel()
        self._instances.close()
