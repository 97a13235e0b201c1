"""Probes that stay attached while they are cheap, and at high rates only for short windows.

They are detached between windows, because even a program that returns at once incurs the
tracepoint's cost at every event.
"""

import asyncio
import random
import time

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.bpf.module import Module
from vmtop.collectors.tracing.bpf.probes import LONG_INTERVAL_S, Probes
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting, Tally
from vmtop.collectors.tracing.totals.owners import Owners

PERIOD_S, MAX_PERIOD_S = 1.0, 4.0
TALLY_NS = 6000  # The agent's CPU time for each tally.


class Windowed(Probes):
    subject: str  # What is sampled, in the source's detail.
    event_ns: int  # The estimated cost of an event. For exits, see benchmarks/storm.py.
    min_window_s: float

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.share = 1.0
        self.opened_ns = 0  # When the probes were last attached.
        self._continuous = False  # Attached all the time, rather than for a window.
        self._flushed_ns = time.monotonic_ns()
        self._events = 0
        self._load = 0.0  # The share of a core that every event would take.
        self._reading_load = 0.0  # The part of that for reading their tallies.

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        raise NotImplementedError

    async def run(self) -> None:
        await self._window(self.min_window_s, 0)  # Start short, in case the rate is high.
        while True:
            # Hysteresis, to avoid flapping between the two modes.
            affordable = self._load <= self._budget * (1 if self._continuous else 0.8)
            self.share = 1.0 if affordable else min(self._budget / self._load, 0.5)
            if affordable:
                await self._run_continuously()
                continue
            if self._continuous:
                self.drain()
                await self._close()
            # One long window has fewer tallies than several short ones.
            period_s = MAX_PERIOD_S if self._reading_load > self._load / 2 else PERIOD_S
            window_s = max(self.share * period_s, self.min_window_s)
            await self._window(window_s, min(window_s / self.share, MAX_PERIOD_S) - window_s)

    async def _run_continuously(self) -> None:
        if not self._continuous:
            self._flushed_ns, self._continuous = await self._open(), True
        began_ns, events = time.monotonic_ns(), self.module.count(Counter.EVENTS)
        # Aligned to the period, so that all probes share one wakeup.
        await asyncio.sleep(PERIOD_S * 1.5 - (time.monotonic() + PERIOD_S / 2) % PERIOD_S)
        events = self.module.count(Counter.EVENTS) - events
        self._load = events * self.event_ns / (time.monotonic_ns() - began_ns)
        self._load += self._reading_load
        if time.monotonic_ns() - self._flushed_ns > LONG_INTERVAL_S * 1e9:
            self.drain()

    async def _window(self, window_s: float, closed_s: float) -> None:
        """Attach for one window, at a random offset within its period."""
        began_s = time.monotonic()
        await asyncio.sleep(random.uniform(0, closed_s * 0.7))
        opened_ns = await self._open()
        await asyncio.sleep(window_s)
        open_ns = await self._close() - opened_ns
        await asyncio.sleep(began_s + window_s + closed_s - time.monotonic())
        now_ns = time.monotonic_ns()
        self._load = self._flush(open_ns, now_ns - self._flushed_ns) / open_ns + self._reading_load
        self._flushed_ns = now_ns

    async def _open(self) -> int:
        self._links = await in_thread(self.module.attach)
        self.opened_ns = time.monotonic_ns()
        self.module.set(Setting.OPENED, self.opened_ns)
        return self.opened_ns

    async def _close(self) -> int:
        self.module.set(Setting.OPENED, 0)
        closed_ns, self._continuous = time.monotonic_ns(), False
        await self.detach()
        return closed_ns

    def drain(self) -> None:
        if self._continuous:  # A window's tallies are taken at its end.
            now_ns = time.monotonic_ns()
            self._flush(now_ns - self._flushed_ns, now_ns - self._flushed_ns)
            self._flushed_ns = now_ns

    def _flush(self, open_ns: int, covered_ns: int) -> int:
        """Account for the tallies, and return the cost of their events in ns."""
        tallies = self.module.take()
        self.account(tallies, open_ns, covered_ns)
        self._reading_load = len(tallies) * TALLY_NS / max(open_ns, self.min_window_s * 1e9)
        before, self._events = self._events, self.module.count(Counter.EVENTS)
        self.cost_ns += (cost_ns := (self._events - before) * self.event_ns)
        return cost_ns

    def sampling(self) -> str:
        return f"sampling {self.subject} {self.share:.1%} of the time" if self.share < 1 else ""
