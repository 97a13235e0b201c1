"""The state of one always-on part: compiled or not, running, overflowed, or failed."""

import asyncio
import math
import time
from typing import Any

from vmtop.collectors.base import Unavailable
from vmtop.collectors.tracing.bpf.module import Module
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.room import Room
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.sample.core import DENIED, ERROR

# How long a part gives no figures after a map was full. The gap in its totals shows only when a
# window ends or a request completes.
WITHHOLD_S = 10.0
SWEEP_EVERY_S = 10.0
OUTGROWN = 1.25  # Maps are made anew only if that makes one of them this much larger.


class Slot:
    def __init__(self, kind: type[Probes], budget: float, owners: Owners) -> None:
        self.kind, self.name = kind, kind.part.name
        self._budget, self._owners = budget, owners
        self.probes: Probes | None = None
        self.failure: Unavailable | None = None  # Final.
        self.overflow = ""  # Why its figures are withheld for now.
        self.readings = 0  # In a row, that had figures.
        self._task: asyncio.Task[None] | None = None
        self._full_s = -math.inf
        self._earlier_cost_ns = 0
        self._restarted = False  # Its totals begin again, and no pair of readings may span that.

    @property
    def cost_ns(self) -> int:
        return self._earlier_cost_ns + (self.probes.cost_ns if self.probes else 0)

    @property
    def spare_budget(self) -> float:
        """A part without probes has none, because ftrace may need it."""
        return max(self._budget - self.probes.demand.whole, 0) if self.probes else 0

    def is_outgrown(self, room: Room) -> bool:
        sizes = self.probes.module.sizes if self.probes else {}
        return any(self.kind.part.sizes(room)[name] > n * OUTGROWN for name, n in sizes.items())

    async def install(self, loaded: Module | Unavailable) -> None:
        await self._stop()
        if isinstance(loaded, Unavailable):
            self.failure = loaded
        elif loaded.refused:
            self.failure = Unavailable(DENIED, loaded.refusal())
        else:
            self.probes = self.kind(loaded, self._budget, self._owners)

    async def maintain(self) -> None:
        """Start the probes once they are wanted, and give them up if they fail."""
        if not (probes := self.probes):
            return
        if self._task is None:
            if probes.is_wanted(self._owners.guests):
                self._task = asyncio.create_task(self._run(probes))
        elif self._task.done():
            await self.install(_as_failure(self._task.exception()))

    async def _run(self, probes: Probes) -> None:
        running = asyncio.create_task(probes.run())
        try:
            while not (await asyncio.wait([running], timeout=SWEEP_EVERY_S))[0]:
                await probes.remove_stale()
            running.result()
        finally:
            running.cancel()

    def read(self) -> Any:
        """This part of the Trace, or None if it has no figures that can be trusted."""
        reading = None
        if self.probes and self._task:
            self.probes.drain()
            reading = self.probes.snapshot()
            if full := self.probes.module.overflowed():
                self.overflow, self._full_s = full, time.monotonic()
        if self.readings == 0 and time.monotonic() - self._full_s > WITHHOLD_S:
            self.overflow = ""
        if self.overflow or self._restarted:
            reading, self._restarted = None, False
        self.readings = self.readings + 1 if reading else 0
        return reading

    async def _stop(self) -> None:
        self.cancel()
        probes, self._earlier_cost_ns = self.probes, self.cost_ns
        self.probes = self._task = None
        if probes:
            self._restarted = True
            await probes.detach()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()


def _as_failure(error: BaseException | None) -> Unavailable:
    if isinstance(error, OSError):
        return Unavailable(DENIED, f"cannot attach ({error.strerror})")
    return Unavailable(ERROR, repr(error))
