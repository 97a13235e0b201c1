"""Queue and device time of block requests, their submitters and their positions on disk."""

import asyncio
import math
import time
from dataclasses import dataclass

from vmtop.collectors.base import in_thread
from vmtop.collectors.system.hostfs import read_text
from vmtop.collectors.tracing.bpf.module import RAW, TRACEPOINT, Hook, Module, Part
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.room import Room
from vmtop.collectors.tracing.bpf.tallies import Counter, Kind, Tally
from vmtop.collectors.tracing.totals.block import SPOTS, BlockTotals, fair_share
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.sample.trace import BlockTrace, Share


def _sizes(room: Room) -> dict[str, int]:
    return {
        "tallies": 8192 + 32 * (room.vms + room.devices),
        "flights": room.requests,
        "origins": room.requests + 128 * room.cpus,  # Each CPU reserves that many of an LRU map.
        "tunings": room.devices,
        "patterns": room.devices,
    }


PART = Part(
    "block",
    (
        Hook("on_complete", RAW, "block/block_rq_complete"),
        Hook("on_issue", RAW, "block/block_rq_issue"),
        Hook("on_getrq", TRACEPOINT, "block/block_getrq", ("dev", "sector", "nr_sector")),
    ),
    _sizes,
    defines={"SPOTS": SPOTS},
    structs=("request", "request_queue", "gendisk"),
)
ADJUST_EVERY_S = 1.0
TRACED_NS, SKIPPED_NS = 1500, 300  # The CPU cost of a traced and a skipped request.
MAX_BITS = 12
OLD_NS = 60 * 10**9


def _number(device: int) -> str:
    return f"{device >> 20}:{device & 0xFFFFF}"


def _halvings(amount: float, limit: float) -> int:
    return min(math.ceil(math.log2(amount / limit)), MAX_BITS) if amount > limit > 0 else 0


@dataclass
class _Device:
    requests: int = 0
    spots: int = 0
    bits: int = 0  # One request in 2**bits is traced.
    spot_bits: int = 0


class BlockProbes(Probes):
    part, needs = PART, PART.hooks[1:2]

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.totals = BlockTotals(owners)
        self._tunings = module.map("tunings", "I", "2I")
        self._patterns = module.map("patterns", "I", f"{7 + SPOTS}Q")
        self._devices: dict[int, _Device] = {}
        self._sampled = False
        self._adjusted_s = time.monotonic()

    async def run(self) -> None:
        self._links = await in_thread(self.module.attach)
        while True:
            await asyncio.sleep(ADJUST_EVERY_S * 1.5)
            if time.monotonic() - self._adjusted_s > ADJUST_EVERY_S * 1.2:  # Long intervals.
                self.drain()

    def snapshot(self) -> BlockTrace:
        self.totals.lost = self.module.count(Counter.LOST)
        trace = self.totals.snapshot()
        self._sampled = any(device.sampled for device in trace.devices.values())
        return trace

    def sampling(self) -> str:
        return "sampling block requests" if self._sampled else ""

    async def remove_stale(self) -> None:
        """Forget the devices that have gone, and requests whose completion was missed."""
        known = set(self._devices)
        text = await in_thread(lambda: read_text(f"{self._owners.fs.proc}/diskstats"))
        present = {":".join(line.split()[:2]) for line in (text or "").splitlines()}
        gone = {device for device in known if present and _number(device) not in present}
        flights = self.module.map("flights", "Q", "3Q2I")
        # An old request may be a hung one, so it stays while there is room.
        is_crowded = sum(1 for _ in flights.items()) > self.module.sizes["flights"] / 2
        since_ns = time.monotonic_ns() - OLD_NS if is_crowded else 0
        flights.remove_if(lambda _, flight: flight[1] in gone or flight[2] < since_ns)
        for device in gone:
            self._patterns.remove(device)
            self._tunings.remove(device)
            self.totals.devices.pop(_number(device), None)
            del self._devices[device]

    def drain(self) -> None:
        tallies = self.module.take()
        for tally in sorted(tallies, key=lambda tally: not tally.comm[0]):  # Names first.
            self._account(tally)
        self._adjust_sampling()

    def _account(self, tally: Tally) -> None:
        kind, pid, device, bucket, count, total_ns, max_ns, size_bytes, comm = tally
        if kind == Kind.NEW_DEVICE:
            if device not in self._devices and self._patterns.put(device):
                self._devices[device] = _Device()
            return
        number, owner = _number(device), self._owners.of_process(pid, comm) if pid else None
        if kind != Kind.FLUSH:
            for times in self.totals.times_of(number, owner):
                histogram = {Kind.HOST: times.host, Kind.QUEUE: times.queue}.get(Kind(kind))
                (histogram or times.device).add(bucket, count, total_ns, max_ns)
        if owner and kind != Kind.DEVICE:
            share = Share(count, size_bytes, host_ns=total_ns)
            if kind != Kind.HOST:
                share = Share(flushes=count) if kind == Kind.FLUSH else Share(queue_ns=total_ns)
            self.totals.devices[number].shares.add(owner, share)

    def _adjust_sampling(self) -> None:
        now_s = time.monotonic()
        seconds, self._adjusted_s = now_s - self._adjusted_s, now_s
        demands = {number: self._read(number, device) for number, device in self._devices.items()}
        cap = fair_share(list(demands.values()), self._budget * seconds * 1e9 / TRACED_NS)
        for number, device in self._devices.items():
            bits, spot_bits = _halvings(demands[number], cap), _halvings(demands[number], SPOTS)
            bits = device.bits if bits and bits == device.bits - 1 else bits
            if (bits, spot_bits) != (device.bits, device.spot_bits):
                device.bits, device.spot_bits = bits, spot_bits
                self._tunings.put(number, 2**bits - 1, 2**spot_bits - 1)

    def _read(self, number: int, device: _Device) -> float:
        """Return the number of the device's requests since the last call."""
        if (pattern := self._patterns.get(number)) is None:
            return 0
        totals, (requests, sequential, spots) = self.totals.devices[_number(number)], pattern[:3]
        new, ring = requests - device.requests, pattern[-SPOTS:]
        totals.judged, totals.sequential = requests, sequential
        totals.spots += [ring[i % SPOTS] for i in range(max(device.spots, spots - SPOTS), spots)]
        totals.sampled |= device.bits > 0
        self.cost_ns += new * SKIPPED_NS + (new >> device.bits) * (TRACED_NS - SKIPPED_NS)
        device.requests, device.spots = requests, spots
        return new
