"""Times block requests from issue to completion. Under a storm it follows some sectors only.

Windows in time would miss exactly the slow requests, whose completion falls outside them.
"""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from vmtop.collectors.base import in_thread
from vmtop.collectors.ftrace.instance import Chunk, Instance
from vmtop.collectors.ftrace.lines import block_events
from vmtop.sample.trace import BlockTrace, Latencies, bucket_of

EVENTS = ("block/block_rq_issue", "block/block_rq_complete")
POLL_S, QUIET_POLL_S = 0.1, 0.5
REVIEW_S = 1.0
MAX_DEBT_S = 0.05  # CPU time over the budget at which tracing pauses.
MAX_PENDING = 50_000
MAX_FILTERED_DEVICES = 16  # A filter has to fit in a page.
# Each bit that must match halves the requests. Bits from 1 MiB up come first, as they favour no
# request size.
SECTOR_BITS = (11, 12, 13, 14, 15, 16, 10, 9, 8, 7, 6, 5, 4, 3)


@dataclass
class _Device:
    buckets: Counter[int] = field(default_factory=Counter)
    max_us: int | None = None
    sampled: bool = False
    # By sector: when it was issued, or None if two requests share it; and how many are in flight.
    pending: dict[int, tuple[int | None, int]] = field(default_factory=dict)
    events: int = 0  # Since the last review.
    bits: int = 0
    sector: int = 0  # A recent one, so that a filter is sure to match something.

    def issue(self, sector: int, time_us: int) -> None:
        self.sector, rival = sector, self.pending.get(sector)
        self.pending[sector] = (None, rival[1] + 1) if rival else (time_us, 1)

    def complete(self, sector: int, time_us: int) -> None:
        issued_us, count = self.pending.pop(sector, (None, 1))
        if count > 1:
            self.pending[sector] = (None, count - 1)
        elif issued_us is not None:
            self.buckets[bucket_of(time_us - issued_us)] += 1
            self.max_us = max(self.max_us or 0, time_us - issued_us)


def sector_filter(device: bytes, sector: int, bits: int) -> str:
    major, minor = map(int, device.split(b","))
    tests = [f"{'' if sector >> b & 1 else '!'}(sector & {1 << b})" for b in SECTOR_BITS[:bits]]
    return f"(dev != {major << 20 | minor} || ({' && '.join(tests)}))"


def fair_share(demands: list[float], supply: float) -> float:
    """The cap at which all demands fit, with the small ones left whole."""
    for served, demand in enumerate(sorted(demands)):
        if demand > supply / (len(demands) - served):
            return supply / (len(demands) - served)
        supply -= demand
    return math.inf


class BlockTracer:
    def __init__(self, instance: Instance, budget: float) -> None:
        self._instance, self._budget = instance, budget
        self._devices: dict[bytes, _Device] = {}
        self._lost = 0
        self._cost_s = self._debt_s = 0.0

    async def run(self) -> None:
        self._instance.switch(on=True)
        since_s, lost = time.monotonic(), 0
        while True:
            wait_s = QUIET_POLL_S if self._debt_s < POLL_S * self._budget / 2 else POLL_S
            await asyncio.sleep(wait_s)
            self._debt_s = max(0, self._debt_s - wait_s * self._budget)
            self.account(self._instance.read())
            over, open_s = self._debt_s > MAX_DEBT_S, time.monotonic() - since_s
            if over or open_s >= REVIEW_S:
                if over:
                    self._instance.switch(on=False)
                await self._review(open_s, self._lost - lost)
                if over:
                    await self._pause()
                since_s, lost = time.monotonic(), self._lost

    def account(self, chunk: Chunk) -> None:
        if chunk.lost:  # A completion could meet the wrong issue.
            self._lost += chunk.lost
            self._forget_pending()
        for time_us, issued, name, sector in block_events(chunk.text):
            device = self._devices.get(name) or self._devices.setdefault(name, _Device())
            device.events += 1
            (device.issue if issued else device.complete)(sector, time_us)
        if chunk.lost:
            self._forget_pending()
        if chunk.text:
            cost_s = time.thread_time() - chunk.began_s
            self._cost_s, self._debt_s = self._cost_s + cost_s, self._debt_s + cost_s

    def _forget_pending(self) -> None:
        for device in self._devices.values():
            device.sampled |= device.events > 0
            device.pending.clear()

    async def _pause(self) -> None:
        """The last resort, for a load that no filter thins out."""
        self.account(self._instance.read())
        await asyncio.sleep(min(1.0, (self._debt_s - MAX_DEBT_S / 2) / self._budget))
        self._debt_s = min(self._debt_s, MAX_DEBT_S / 2)
        for device in self._devices.values():
            device.sampled = True
            device.pending.clear()
        self._instance.switch(on=True)

    async def _review(self, open_s: float, lost: int) -> None:
        seen = sum(device.events for device in self._devices.values())
        affordable = self._budget * open_s * seen / self._cost_s if self._cost_s else math.inf
        scale = (seen + lost) / seen if seen else 1.0
        demands = {name: d.events * scale * 2**d.bits for name, d in self._devices.items()}
        cap = fair_share(list(demands.values()), affordable)
        busiest = sorted(demands, key=demands.__getitem__)[-MAX_FILTERED_DEVICES:]
        changed = False
        for name, device in self._devices.items():
            over = demands[name] / cap if name in busiest and cap else 0.0
            bits = min(math.ceil(math.log2(over)), len(SECTOR_BITS)) if over > 1 else 0
            if bits > device.bits or bits < device.bits - 1 or (device.bits and not bits):
                device.bits, changed = bits, True
            device.events = 0
            if len(device.pending) > MAX_PENDING:
                device.pending.clear()
        self._cost_s = 0.0
        if changed:
            await self._refilter()

    async def _refilter(self) -> None:
        filtered = {name: device for name, device in self._devices.items() if device.bits}
        text = " && ".join(sector_filter(n, d.sector, d.bits) for n, d in filtered.items()) or "0"

        def write() -> None:
            for event in EVENTS:
                self._instance.write(f"events/{event}/filter", text)

        await in_thread(write)  # It waits for an RCU grace period.
        self.account(self._instance.read())
        self._cost_s = 0.0
        for device in self._devices.values():
            if device.bits or device.sampled:  # Their completions may never be shown to us.
                device.pending.clear()
            device.sampled |= device.bits > 0
            device.events = 0

    def snapshot(self) -> BlockTrace:
        self.account(self._instance.read())
        devices = {}
        for name, device in self._devices.items():
            number = name.decode().replace(",", ":")
            devices[number] = Latencies(dict(device.buckets), device.max_us, device.sampled)
            device.max_us, device.sampled = None, device.bits > 0
        return BlockTrace(self._lost, devices)
