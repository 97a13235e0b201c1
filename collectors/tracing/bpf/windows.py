"""Probes that stay attached while they are cheap, and at high rates only for short windows.

They are detached between windows, because even a program that returns at once incurs the
tracepoint's cost at every event.
"""

import asyncio
import random
import time
from collections.abc import Callable

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.bpf.module import Hook, Links, Module
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting, Tally

PERIOD_S, MAX_PERIOD_S = 1.0, 4.0
TALLY_NS = 6000  # The agent's CPU time for each tally.


class Windowed:
    hooks: tuple[Hook, ...]
    gate: Setting  # When the window opened, or 0.
    counter: Counter
    event_ns: int  # The estimated cost of an event. For exits, see benchmarks/storm.py.
    min_window_s: float

    def __init__(self, module: Module, drain: Callable[[], None], budget: float) -> None:
        self._module, self._drain, self._budget = module, drain, budget
        self.pending: list[Tally] = []
        self.cost_ns = 0
        self.share = 1.0
        self._links: Links | None = None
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
                self._drain()
                self.account_pending()
                await self._close()
            # One long window has fewer tallies than several short ones.
            period_s = MAX_PERIOD_S if self._reading_load > self._load / 2 else PERIOD_S
            window_s = max(self.share * period_s, self.min_window_s)
            await self._window(window_s, min(window_s / self.share, MAX_PERIOD_S) - window_s)

    async def _run_continuously(self) -> None:
        if not self._continuous:
            self._flushed_ns, self._continuous = await self._open(), True
        began_ns, events = time.monotonic_ns(), self._module.count(self.counter)
        # Aligned to the period, so that all probes share one wakeup.
        await asyncio.sleep(PERIOD_S * 1.5 - (time.monotonic() + PERIOD_S / 2) % PERIOD_S)
        events = self._module.count(self.counter) - events
        self._load = events * self.event_ns / (time.monotonic_ns() - began_ns)
        self._load += self._reading_load

    async def _window(self, window_s: float, closed_s: float) -> None:
        """Attach for one window, at a random offset within its period."""
        began_s = time.monotonic()
        await asyncio.sleep(random.uniform(0, closed_s * 0.7))
        opened_ns = await self._open()
        await asyncio.sleep(window_s)
        open_ns = await self._close() - opened_ns
        await asyncio.sleep(began_s + window_s + closed_s - time.monotonic())
        self._drain()
        now_ns = time.monotonic_ns()
        self._load = self._flush(open_ns, now_ns - self._flushed_ns) / open_ns + self._reading_load
        self._flushed_ns = now_ns

    async def _open(self) -> int:
        self._links = await in_thread(lambda: self._module.attach(self.hooks))
        self._module.set(self.gate, opened_ns := time.monotonic_ns())
        return opened_ns

    async def _close(self) -> int:
        self._module.set(self.gate, 0)
        closed_ns, links, self._links, self._continuous = (
            time.monotonic_ns(),
            self._links,
            None,
            False,
        )
        if links:
            await in_thread(links.close)  # It waits for RCU grace periods.
        return closed_ns

    def account_pending(self) -> None:
        """Account for all that was just drained, unless it belongs to a window."""
        if self._continuous:
            now_ns = time.monotonic_ns()
            self._flush(now_ns - self._flushed_ns, now_ns - self._flushed_ns)
            self._flushed_ns = now_ns

    def _flush(self, open_ns: int, covered_ns: int) -> int:
        """Account for the pending tallies, and return the cost of their events in ns."""
        tallies, self.pending = self.pending, []
        self.account(tallies, open_ns, covered_ns)
        self._reading_load = len(tallies) * TALLY_NS / max(open_ns, self.min_window_s * 1e9)
        before, self._events = self._events, self._module.count(self.counter)
        self.cost_ns += (cost_ns := (self._events - before) * self.event_ns)
        return cost_ns

    def detach(self) -> None:
        if self._links:
            self._links.close()
