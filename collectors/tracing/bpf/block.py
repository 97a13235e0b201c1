"""Queue and device time of block requests, their submitters and their positions on disk."""

import asyncio
import math
import time
from dataclasses import dataclass

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.bpf.module import RAW, TRACEPOINT, Hook, Links, Module, Part
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally
from vmtop.collectors.tracing.totals.block import SPOTS, BlockTotals, fair_share
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.sample.trace import Share

PART = Part(
    "block.c",
    (
        Hook("on_complete", RAW, "block/block_rq_complete"),
        Hook("on_issue", RAW, "block/block_rq_issue"),
        Hook("on_getrq", TRACEPOINT, "block/block_getrq", ("dev", "sector", "nr_sector")),
    ),
    maps=("tunings", "patterns"),
    defines={"SPOTS": SPOTS},
    structs=("request", "request_queue", "gendisk"),
)
KINDS = (Kind.DEVICE, Kind.QUEUE, Kind.HOST, Kind.FLUSH, Kind.NEW_DEVICE)
ADJUST_EVERY_S = 1.0
TRACED_NS, SKIPPED_NS = 1500, 300  # The CPU cost of a traced and a skipped request.
MAX_BITS = 12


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


class BlockProbes:
    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        self._module, self._budget, self._owners = module, budget, owners
        self.totals = BlockTotals(owners)
        self.pending: list[Tally] = []
        self.cost_ns = 0
        self._tunings = module.map("tunings", "I", "2I")
        self._patterns = module.map("patterns", "I", f"{7 + SPOTS}Q")
        self._devices: dict[int, _Device] = {}
        self._links = Links()
        self._adjusted_s = time.monotonic()

    async def run(self) -> None:
        self._links = await in_thread(lambda: self._module.attach(PART.hooks))
        while True:
            await asyncio.sleep(ADJUST_EVERY_S * 1.5)
            if time.monotonic() - self._adjusted_s > ADJUST_EVERY_S * 1.2:  # Long intervals.
                self._adjust_sampling()

    def account_pending(self) -> None:
        tallies, self.pending = self.pending, []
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

    def detach(self) -> None:
        self._links.close()
