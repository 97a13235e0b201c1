"""Times block requests from issue to completion. At high rates only some sectors are traced.

Sampling in time windows would miss exactly the slow requests, whose completion falls outside them.
"""

import asyncio
import math
import time
from collections import deque

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.ftrace.instance import Chunk, Instance
from vmtop.collectors.tracing.ftrace.lines import BlockEvent, block_events
from vmtop.collectors.tracing.totals.block import SPOTS, BlockTotals, fair_share
from vmtop.collectors.tracing.totals.owners import Owner, Owners
from vmtop.sample.trace import BlockTrace, Share

POLL_S, QUIET_POLL_S = 0.1, 0.5
ADJUST_EVERY_S = 1.0
MAX_DEBT_S = 0.05  # CPU time over the budget at which tracing pauses.
MAX_PENDING = 50_000
MAX_FILTERED_DEVICES = 16  # A filter has to fit in a page.
# Each bit that must match halves the requests. Bits from 1 MiB up come first, as they favour no
# request size.
SECTOR_BITS = (11, 12, 13, 14, 15, 16, 10, 9, 8, 7, 6, 5, 4, 3)


class _Device:
    def __init__(self, number: str, totals: BlockTotals) -> None:
        self._number, self._totals, self.totals = number, totals, totals.devices[number]
        self._origins: dict[int, tuple[int, Owner]] = {}
        # By sector: its issue, or None if two requests share it; and how many are in flight.
        self._in_flight: dict[int, tuple[BlockEvent | None, int]] = {}
        self._ends: deque[int] = deque(maxlen=4)  # Of the streams that a request may continue.
        self.events = 0  # Since the last review.
        self.bits = 0  # One request in 2**bits is traced.
        self.sector = 0  # A recent sector, so that a filter is sure to match something.

    def forget_pending(self) -> None:
        self._origins.clear()
        self._in_flight.clear()

    def take(self, event: BlockEvent) -> None:
        self.events += 1
        if event.kind == b"getrq":
            owner = self._totals.owners.of_thread(event.tid, event.comm)
            if event.sectors:
                self._origins[event.sector] = event.time_us, owner
            else:
                self.totals.shares.add(owner, Share(flushes=1))
        elif (
            event.sectors and b"D" not in event.flags
        ):  # A flush has no sectors, so it cannot be paired.
            (self._issue if event.kind == b"issue" else self._complete)(event)
        if len(self._origins) + len(self._in_flight) > MAX_PENDING:
            self.forget_pending()

    def _issue(self, event: BlockEvent) -> None:
        self.sector, other = event.sector, self._in_flight.get(event.sector)
        self._in_flight[event.sector] = (None, other[1] + 1) if other else (event, 1)
        totals = self.totals
        if len(totals.spots) < 64 * SPOTS:
            writes = b"W" in event.flags
            totals.spots.append(event.sector << 17 | min(event.sectors, 0xFFFF) << 1 | writes)
        if not self.bits:
            totals.judged += 1
            if event.sector in self._ends:
                totals.sequential += 1
                self._ends.remove(event.sector)
            self._ends.append(event.sector + event.sectors)

    def _complete(self, event: BlockEvent) -> None:
        issue, count = self._in_flight.pop(event.sector, (None, 1))
        created_us, owner = self._origins.pop(event.sector, (0, None))
        if count > 1:
            self._in_flight[event.sector] = (None, count - 1)
        if issue is None:
            return
        weight, owner = 2**self.bits, owner if created_us <= issue.time_us else None
        queue_ns, host_ns = (issue.time_us - created_us) * 1000, (event.time_us - created_us) * 1000
        for times in self._totals.times_of(self._number, owner):
            times.device.add_one(host_ns - queue_ns, weight)
            if owner:
                times.queue.add_one(queue_ns, weight)
                times.host.add_one(host_ns, weight)
        if owner:
            amounts = (1, issue.sectors * 512, queue_ns, host_ns)
            self.totals.shares.add(owner, Share(*(amount * weight for amount in amounts)))


def sector_filter(device: bytes, sector: int, bits: int) -> str:
    major, minor = map(int, device.split(b","))
    tests = [f"{'' if sector >> b & 1 else '!'}(sector & {1 << b})" for b in SECTOR_BITS[:bits]]
    return f"(dev != {major << 20 | minor} || ({' && '.join(tests)}))"


class BlockTracer:
    events = ("block/block_rq_issue", "block/block_rq_complete", "block/block_getrq")

    def __init__(self, instance: Instance, budget: float, owners: Owners) -> None:
        self._instance, self._budget = instance, budget
        self._devices: dict[bytes, _Device] = {}
        self._totals = BlockTotals(owners)
        self._lost = 0
        self._cost_s = self._debt_s = 0.0

    async def run(self) -> None:
        await self._refilter()  # An earlier tracer may have left a filter.
        self._instance.switch(on=True)
        since_s, lost = time.monotonic(), 0
        while True:
            wait_s = QUIET_POLL_S if self._debt_s < POLL_S * self._budget / 2 else POLL_S
            await asyncio.sleep(wait_s)
            self._debt_s = max(0, self._debt_s - wait_s * self._budget)
            self.account(self._instance.read())
            over, open_s = self._debt_s > MAX_DEBT_S, time.monotonic() - since_s
            if over or open_s >= ADJUST_EVERY_S:
                if over:
                    self._instance.switch(on=False)
                await self._adjust_sampling(open_s, self._lost - lost)
                if over:
                    await self._pause()
                since_s, lost = time.monotonic(), self._lost

    def account(self, chunk: Chunk) -> None:
        if chunk.lost:  # A completion could be paired with the wrong issue.
            self._lost += chunk.lost
            self._forget_pending()
        for event in block_events(chunk.text):
            if event.device not in self._devices:
                number = event.device.decode().replace(",", ":")
                self._devices[event.device] = _Device(number, self._totals)
            self._devices[event.device].take(event)
        if chunk.lost:
            self._forget_pending()
        if chunk.text:
            cost_s = time.thread_time() - chunk.began_s
            self._cost_s, self._debt_s = self._cost_s + cost_s, self._debt_s + cost_s

    def _forget_pending(self) -> None:
        for device in self._devices.values():
            device.totals.sampled |= device.events > 0
            device.forget_pending()

    async def _pause(self) -> None:
        """Stop tracing for a while: the last resort, for a load that no filter reduces."""
        self.account(self._instance.read())
        await asyncio.sleep(min(1.0, (self._debt_s - MAX_DEBT_S / 2) / self._budget))
        self._debt_s = min(self._debt_s, MAX_DEBT_S / 2)
        for device in self._devices.values():
            device.totals.sampled = True
            device.forget_pending()
        self._instance.switch(on=True)

    async def _adjust_sampling(self, open_s: float, lost: int) -> None:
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
        self._cost_s = 0.0
        if changed:
            await self._refilter()

    async def _refilter(self) -> None:
        filtered = {name: device for name, device in self._devices.items() if device.bits}
        text = " && ".join(sector_filter(n, d.sector, d.bits) for n, d in filtered.items()) or "0"

        def write() -> None:
            for event in self.events:
                self._instance.write(f"events/{event}/filter", text)

        await in_thread(write)  # It waits for an RCU grace period.
        self.account(self._instance.read())
        self._cost_s = 0.0
        for device in self._devices.values():
            if device.bits or device.totals.sampled:  # We may never see their completions.
                device.forget_pending()
            device.totals.sampled |= device.bits > 0
            device.events = 0

    def snapshot(self) -> BlockTrace:
        self.account(self._instance.read())
        self._totals.lost = self._lost
        trace = self._totals.snapshot()
        for device in self._devices.values():
            device.totals.sampled = device.bits > 0
        return trace
