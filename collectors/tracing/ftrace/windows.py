"""Reads every event while that is cheap, and at high rates samples in short time windows."""

import asyncio
import random
import time

from vmtop.collectors.tracing.ftrace.instance import Chunk, Instance

SLOT_S = 0.1  # Ten windows a second, each at a random offset, find bursts that one would miss.
QUIET_SLOT_S = 0.33
MAX_SLOT_S = 4.0


class WindowedTracer:
    min_window_s: float

    def __init__(self, instance: Instance, budget: float) -> None:
        self._instance, self._budget = instance, budget
        self._load = 0.0  # The share of a core that reading every event would take.

    def share(self) -> float:
        """The share of the time for which tracing is on."""
        return min(1.0, self._budget / self._load) if self._load else 1.0

    def account(self, chunk: Chunk, open_ns: int, covered_ns: int) -> int:
        """Returns the number of events."""
        raise NotImplementedError

    async def run(self) -> None:
        self._load = self._budget * 20  # Start with a short window, in case the rate is high.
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
                self._instance.read()  # Discard events that belong to no window.
                open_ns = await self._trace_window(share)
                ended_ns = time.monotonic_ns()
            chunk = self._instance.read()
            seen = self.account(chunk, open_ns, ended_ns - began_ns)
            cost_s = (time.thread_time() - chunk.began_s) * (1 + chunk.lost / seen) if seen else 0
            load = cost_s / (open_ns / 1e9)
            self._load = (load + self._load) / 2 if 0 < load < self._load else load
            began_ns = ended_ns

    async def _trace_window(self, share: float) -> int:
        window_s = max(share * SLOT_S, self.min_window_s)
        closed_s = min(window_s / share, MAX_SLOT_S) - window_s
        before_s = random.uniform(0, closed_s)
        await asyncio.sleep(before_s)
        self._instance.switch(on=True)
        opened_ns = time.monotonic_ns()
        await asyncio.sleep(window_s)
        self._instance.switch(on=False)
        open_ns = time.monotonic_ns() - opened_ns
        await asyncio.sleep(closed_s - before_s)
        return open_ns
