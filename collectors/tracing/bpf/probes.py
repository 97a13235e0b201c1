"""Probes that count every event while that is cheap, and at high rates only in short windows.

Between windows the programs are either gated or detached. A gated program returns at once, but
each event still incurs the tracepoint's cost. Attaching and detaching patch the kernel's code,
which interrupts every CPU many times.
"""

import asyncio
import contextlib
import random
import time
from typing import NamedTuple

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.bpf.module import Hook, Links, Module, Part
from vmtop.collectors.tracing.bpf.room import cpus
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting, Tally
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests

PERIOD_S, DETACHED_PERIOD_S, MAX_PERIOD_S = 1.0, 2.0, 4.0
GATING_SHARE, SWITCHING_SHARE = 0.75, 0.5  # Of the budget, at most.
LONG_INTERVAL_S = 2.5  # Maps are sized to hold about this much, and are drained between readings.
TALLY_NS = 6000  # The agent's CPU time for each tally.
SWITCH_NS = 70_000  # On each CPU, for the interrupts of attaching and detaching one program.


class Demand(NamedTuple):
    """Shares of a core."""

    counting: float = 0.0  # For every event.
    reading: float = 0.0  # For the tallies of every event.
    gated: float = 0.0

    @property
    def whole(self) -> float:
        return self.counting + self.reading


class Plan(NamedTuple):
    share: float  # Of the time in which events are counted.
    period_s: float = PERIOD_S
    is_gated: bool = True


def plan_windows(demand: Demand, budget: float, switch_s: float, min_window_s: float) -> Plan:
    """`switch_s` is the CPU time of attaching and detaching once."""
    # One long window has fewer tallies than several short ones.
    period_s = MAX_PERIOD_S if demand.reading > demand.counting else PERIOD_S
    if is_gated := demand.gated <= max(budget * GATING_SHARE, switch_s / MAX_PERIOD_S):
        left = budget - min(demand.gated, budget * GATING_SHARE)
    else:
        affordable_s = min(switch_s / (budget * SWITCHING_SHARE), MAX_PERIOD_S)
        period_s = max(period_s, affordable_s, DETACHED_PERIOD_S)
        left = budget - min(switch_s / period_s, budget * SWITCHING_SHARE)
    share = min(left / demand.whole, 0.5)
    period_s = max(period_s, min(min_window_s / share, MAX_PERIOD_S))
    return Plan(max(share, min_window_s / period_s), period_s, is_gated)


class Probes:
    """The base class of the always-on probes, each of which provides one part of a Trace."""

    part: Part
    needs: tuple[Hook, ...]  # The part is of no use unless the kernel has one of these.
    subject: str  # What is sampled, in the source's detail.
    # The estimated cost of a counted and a gated event. benchmarks/probes.py checks some of them.
    event_ns: int
    gated_ns: int
    min_window_s: float
    sampling_share = 1.0  # Of its budget, which it uses once it has to sample.

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        self.module, self.budget, self._owners = module, budget, owners
        self.cost_ns = 0
        self.plan, self.demand = Plan(1.0), Demand()
        self.opened_ns = 0  # When counting last began.
        self._links: Links | None = None
        self._continuous = False  # Counting all the time, rather than for a window.
        self._drained = asyncio.Event()
        self._flushed_ns = self._shut_ns = time.monotonic_ns()
        self._events = 0
        self._cpus = len(cpus("online"))

    @staticmethod
    def is_wanted(guests: Guests) -> bool:
        """Whether the host has anything for these probes to see."""
        return bool(guests.all)

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        """Add the kernel's tallies to the totals."""
        raise NotImplementedError

    def snapshot(self) -> object:
        raise NotImplementedError

    async def remove_stale(self) -> None:
        """Remove the map entries of threads and devices that have gone."""
        raise NotImplementedError

    async def before_detaching(self, limit_s: float) -> None:
        """Wait for the ends of events that began in the window, if they matter."""

    def sampling(self) -> str:
        """Describe how events are sampled, if they are."""
        share = self.plan.share
        return f"sampling {self.subject} {share:.1%} of the time" if share < 1 else ""

    @property
    def window_budget(self) -> float:
        return self.budget

    async def run(self) -> None:
        """Attach, and keep the cost within the budget until cancelled."""
        await self._window(self.min_window_s, 0)  # Start short, in case the rate is high.
        while True:
            if self.plan.share == 1:
                await self._run_continuously()
            else:
                window_s = self.plan.share * self.plan.period_s
                await self._window(window_s, self.plan.period_s - window_s)

    def _replan(self, events: int, open_ns: int) -> None:
        self.demand = self.demand._replace(
            counting=events * self.event_ns / open_ns, gated=events * self.gated_ns / open_ns
        )
        # Hysteresis, to avoid flapping between the two modes.
        if self.demand.whole <= (budget := self.window_budget) * (1 if self._continuous else 0.8):
            self.plan = Plan(1.0)
        else:
            budget *= self.sampling_share
            self.plan = plan_windows(self.demand, budget, self._switch_ns / 1e9, self.min_window_s)

    @property
    def _switch_ns(self) -> int:
        return SWITCH_NS * self._cpus * len(self._links.fds) if self._links else 0

    async def _run_continuously(self) -> None:
        if not self._continuous:
            await self._open()
            self._flushed_ns, self._continuous = self.opened_ns, True
        began_ns, events = time.monotonic_ns(), self.module.count(Counter.EVENTS)
        # At the usual interval, the wakeup for the reading serves this too.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PERIOD_S * 1.2):
                while time.monotonic_ns() - began_ns < PERIOD_S * 0.8e9:
                    self._drained.clear()
                    await self._drained.wait()
        now_ns = time.monotonic_ns()
        self._replan(self.module.count(Counter.EVENTS) - events, now_ns - began_ns)
        if self.plan.share < 1:
            self.drain()
            self._shut()
            await self._rest()
        elif now_ns - self._flushed_ns > (LONG_INTERVAL_S - PERIOD_S / 2) * 1e9:
            self.drain()

    async def _window(self, window_s: float, closed_s: float) -> None:
        """Count for one window, at a random offset within its period."""
        began_s = time.monotonic()
        await asyncio.sleep(random.uniform(0, closed_s * 0.7))
        await self._open()
        await asyncio.sleep(window_s)
        self._shut()
        open_ns = self._shut_ns - self.opened_ns
        self._replan(self.module.count(Counter.EVENTS) - self._events, open_ns)
        await self._rest()
        await asyncio.sleep(began_s + window_s + closed_s - time.monotonic())
        self._flush(open_ns, time.monotonic_ns() - self._flushed_ns)

    async def _open(self) -> None:
        if self._links is None:
            self._links = await in_thread(self.module.attach)
            self.cost_ns += self._switch_ns
        else:
            self._pay_for_gating()
        self.opened_ns = time.monotonic_ns()
        self.module.set(Setting.OPENED, self.opened_ns)

    def _shut(self) -> None:
        self.module.set(Setting.OPENED, 0)
        self._shut_ns, self._continuous = time.monotonic_ns(), False

    async def _rest(self) -> None:
        if not self.plan.is_gated:
            spare_s = (
                self.window_budget * SWITCHING_SHARE * self.plan.period_s - self._switch_ns / 1e9
            )
            await self.before_detaching(spare_s / self.demand.gated)
            self._pay_for_gating()
            await self.detach()

    def _pay_for_gating(self) -> None:
        self.cost_ns += round(self.demand.gated * (time.monotonic_ns() - self._shut_ns))

    async def detach(self) -> None:
        links, self._links = self._links, None
        if links:
            await in_thread(links.close_together)

    def drain(self) -> None:
        if self._continuous:  # A window's tallies are taken at its end.
            elapsed_ns = time.monotonic_ns() - self._flushed_ns
            self._flush(elapsed_ns, elapsed_ns)
            self._drained.set()

    def _flush(self, open_ns: int, covered_ns: int) -> None:
        self._flushed_ns += covered_ns
        tallies = self.module.take()
        self.account(tallies, open_ns, covered_ns)
        reading = len(tallies) * TALLY_NS / max(open_ns, self.min_window_s * 1e9)
        self.demand = self.demand._replace(reading=reading)
        before, self._events = self._events, self.module.count(Counter.EVENTS)
        self.cost_ns += (self._events - before) * self.event_ns
