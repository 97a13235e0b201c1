"""Single events for the trace view, read only while someone wants them."""

import asyncio
import re
import time

from vmtop.collectors.base import Collector, Result, Unavailable, in_thread
from vmtop.collectors.ftrace.instance import Instance, Instances
from vmtop.collectors.ftrace.markers import TopMarkers, top_clock
from vmtop.collectors.guests.guest import Guests
from vmtop.collectors.hostfs import HostFs, as_text
from vmtop.collectors.ledgers.owners import Owners
from vmtop.sample.core import OK, PARTIAL, UNUSED
from vmtop.sample.lines import LINES, TraceLine, TraceLines
from vmtop.sample.vms import THREADS
from vmtop.sample.wire import Request
from vmtop.traces.parse import BLOCK_REQUEST, parse_line

EVENTS = (
    *(f"kvm/kvm_{name}" for name in ("exit", "userspace_exit", "pio", "mmio", "fast_mmio")),
    "kvm/kvm_msi_set_irq",
    *(f"block/block_{name}" for name in ("getrq", "rq_issue", "rq_complete")),
)
MAX_LINES = 400  # In one reading.
MAX_TEXT = 200
FIRST_POLL_S, LAST_POLL_S = 0.005, 0.1
_GUEST_DATA = re.compile(r" val 0x\w+.*| \[[^\]]*\]$(?<!\d\])")  # And a comm, which the task has.
_NO_MARKERS = "QEMU's own events are left out: reading them would pause another tool's tracing"


class TimelineCollector(Collector[TraceLines]):
    source = LINES
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests, off: str) -> None:
        self._guests, self._off = guests, off
        self._instances, self._owners = Instances(fs), Owners(fs, guests)
        self._wanted = False
        self._instance: Instance | None = None
        self._markers: TopMarkers | None = None
        self._task: asyncio.Task[None] | None = None
        self._text: list[bytes] = []
        self._lost = 0
        self._senders: dict[tuple[str, str], str | None] = {}

    def obey(self, request: Request) -> None:
        self._wanted = self._wanted if request.trace is None else request.trace

    async def collect(self) -> Result[TraceLines]:
        full = self._task is not None and self._task.done()
        if self._task:
            self._task.cancel()
        if self._off or not self._wanted:
            await self._stop()
            raise Unavailable(
                UNUSED, self._off or "reads single events while the trace view is open"
            )
        instance = self._instance = self._instance or await self._start()
        self._take(instance)
        text, self._text = b"".join(self._text), []
        self._task = asyncio.create_task(self._gather(instance))
        markers = self._markers if self._qemu_traces() else None
        marks = await in_thread(markers.read) if markers else b""
        rows = [*text.split(b"\n")[:MAX_LINES], *marks.split(b"\n")[-MAX_LINES:]]
        lines = TraceLines(self._parse(rows), full or text.count(b"\n") > MAX_LINES, self._lost)
        if markers and not markers.is_harmless():
            return Result(lines, PARTIAL, _NO_MARKERS)
        first = f"the first {MAX_LINES} events of each interval"
        return Result(lines, OK, first if lines.sampled else "every event is read")

    def _qemu_traces(self) -> bool:
        files = (file for guest in self._guests.all for file in (guest.fds or {}).values())
        return any(file.endswith("/trace_marker") for file in files)

    async def _start(self) -> Instance:
        instance = await self._instances.get("lines")

        def prepare() -> None:
            try:
                instance.write("options/copy_trace_marker", "1")
            except FileNotFoundError:
                self._markers = TopMarkers(tracefs := self._instances.tracefs())
                instance.write("trace_clock", top_clock(tracefs))
            instance.enable(*EVENTS)

        await in_thread(prepare)
        return instance

    async def _stop(self) -> None:
        instance, self._instance, self._task, self._text = self._instance, None, None, []
        if instance:
            instance.switch(on=False)
            await in_thread(lambda: instance.enable(*EVENTS, on=False))
            instance.read()

    def _take(self, instance: Instance) -> None:
        chunk = instance.read()
        self._text.append(chunk.text)
        self._lost += chunk.lost

    async def _gather(self, instance: Instance) -> None:
        """Until this reading has its lines. Then tracing rests, and costs the guests nothing."""
        instance.switch(on=True)
        began_s, wait_s = time.monotonic(), FIRST_POLL_S
        while (count := sum(text.count(b"\n") for text in self._text)) <= MAX_LINES:
            left_s = (time.monotonic() - began_s) * (MAX_LINES / count - 1) if count else 1.0
            await asyncio.sleep(max(FIRST_POLL_S, min(wait_s, left_s)))
            self._take(instance)
            wait_s = min(wait_s * 4, LAST_POLL_S)
        instance.switch(on=False)

    def _parse(self, rows: list[bytes]) -> tuple[TraceLine, ...]:
        self._owners.forget()
        if len(self._senders) > 10 * MAX_LINES:
            self._senders.clear()
        lines = []
        for line in sorted(filter(None, map(parse_line, map(as_text, rows))), key=lambda e: e.time):
            vm = self._owners.of_thread(line.tid, b"").vm
            if line.event.startswith("block_") and (request := BLOCK_REQUEST.match(line.text)):
                place = request["device"], request["sector"]
                if line.event == "block_getrq":
                    self._senders[place] = vm
                vm = self._senders.get(place)  # Not whoever happens to issue or complete it.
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
        if self._task:
            self._task.cancel()
        self._instances.close()
