"""Counts exits by VM and reason. Under a storm it looks through short windows."""

import asyncio
import random
import time

from vmtop.collectors.ftrace.instance import Chunk, Instance
from vmtop.collectors.ftrace.lines import count_kvm_events
from vmtop.collectors.guests.guest import Guest, Guests
from vmtop.sample.trace import ExitTrace, VmExits

EVENTS = ("kvm/kvm_exit", "kvm/kvm_userspace_exit", "kvm/kvm_pio")
SLOT_S = 0.1  # Ten windows a second, each at a random offset, find bursts that one would miss.
QUIET_SLOT_S = 0.33
MIN_WINDOW_S = 0.002
SETTLED_NS = 10 * 10**9
MAX_NAMES = 256  # A guest chooses its ports, so it could fill our memory with them.


class ExitTracer:
    def __init__(self, instance: Instance, guests: Guests, budget: float) -> None:
        self._instance, self._guests, self._budget = instance, guests, budget
        self._load = 0.0  # The share of a core that reading every event would take.
        self._covered_ns = self._open_ns = self._seen = self._lost = 0
        self._sampled_ns = -SETTLED_NS  # When, in covered time, events were last left out.
        self._counts: dict[str, dict[str, dict[str, float]]] = {}
        self._rounded: dict[str, VmExits] = {}
        self._owners: dict[int, Guest] = {}

    def share(self) -> float:
        """Of the time in which tracing is on."""
        return min(1.0, self._budget / self._load) if self._load else 1.0

    async def run(self) -> None:
        self._load = 1.0  # Start with one short look, in case a storm is on.
        on, began_ns = False, time.monotonic_ns()
        while True:
            share = self.share()
            if on != (share == 1):
                on = not on
                self._instance.switch(on=on)
            if on:
                await asyncio.sleep(SLOT_S if self._load else QUIET_SLOT_S)
                ended_ns = time.monotonic_ns()
                open_ns = ended_ns - began_ns
            else:
                self._instance.read()  # What came after the last slot has no window to belong to.
                open_ns = await self._look(share)
                ended_ns = time.monotonic_ns()
            self.account(self._instance.read(), open_ns, ended_ns - began_ns)
            began_ns = ended_ns

    async def _look(self, share: float) -> int:
        window_s = max(share * SLOT_S, MIN_WINDOW_S)
        closed_s = window_s / share - window_s
        before_s = random.uniform(0, closed_s)
        await asyncio.sleep(before_s)
        self._instance.switch(on=True)
        opened_ns = time.monotonic_ns()
        await asyncio.sleep(window_s)
        self._instance.switch(on=False)
        open_ns = time.monotonic_ns() - opened_ns
        await asyncio.sleep(closed_s - before_s)
        return open_ns

    def account(self, chunk: Chunk, open_ns: int, covered_ns: int) -> None:
        events = count_kvm_events(chunk.text)
        seen = events.total()
        loss = (seen + chunk.lost) / seen if seen else 1.0
        if any(event.tid not in self._owners for event in events):
            self._owners = {tid: guest for guest in self._guests.all for tid in guest.tids}
        for event, count in events.items():
            if (guest := self._owners.get(event.tid)) and guest.process:
                table = self._counts.setdefault(guest.key, {}).setdefault(event.table, {})
                if event.name in table or len(table) < MAX_NAMES:
                    scaled = count * loss * covered_ns / open_ns
                    table[event.name] = table.get(event.name, 0) + scaled
                self._rounded.pop(guest.key, None)
        if seen and (chunk.lost or open_ns < covered_ns):
            self._sampled_ns = self._covered_ns + covered_ns
        self._seen, self._lost = self._seen + seen, self._lost + chunk.lost
        self._open_ns, self._covered_ns = self._open_ns + open_ns, self._covered_ns + covered_ns
        load = (time.thread_time() - chunk.began_s) * loss / (open_ns / 1e9) if seen else 0.0
        self._load = (load + self._load) / 2 if 0 < load < self._load else load

    def snapshot(self) -> ExitTrace:
        self._owners = {}  # Thread ids are reused.
        living = {guest.key for guest in self._guests.all}
        self._counts = {key: tables for key, tables in self._counts.items() if key in living}
        self._rounded = {
            key: self._rounded.get(key) or _rounded(tables) for key, tables in self._counts.items()
        }
        vms = self._rounded.copy()
        whole = self._covered_ns - self._sampled_ns >= SETTLED_NS
        for guest in self._guests.all:
            fires = guest.key in vms and bool(vms[guest.key].reasons)
            guest.exits_in_trace, guest.exits_sampled = fires and whole, fires and not whole
        return ExitTrace(self._covered_ns, self._open_ns, self._seen, self._lost, vms)


def _rounded(tables: dict[str, dict[str, float]]) -> VmExits:
    return VmExits(
        **{
            table: {name: round(n) for name, n in counts.items()}
            for table, counts in tables.items()
        }
    )
