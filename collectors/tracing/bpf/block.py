"""Queue and device time of block requests, their submitters and their positions on disk."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from vmtop.collectors.base import in_thread
from vmtop.collectors.system.hostfs import read_text
from vmtop.collectors.tracing.bpf.kernel import Fields
from vmtop.collectors.tracing.bpf.module import RAW, TRACEPOINT, Hook, Module, Part
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.room import Room
from vmtop.collectors.tracing.bpf.tallies import Counter, Group, Kind, Tally, grouped
from vmtop.collectors.tracing.totals.accumulators import Histogram
from vmtop.collectors.tracing.totals.block import SPOTS, BlockTotals, Times, fair_share
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests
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
TRACING_NS = 1500  # What a traced request costs more than one that is skipped.
TAIL_POLL_S = 0.01
MAX_BITS = 12
OLD_NS = 60 * 10**9
_HISTOGRAMS: dict[int, Callable[[Times], Histogram]] = {
    Kind.HOST: attrgetter("host"),
    Kind.QUEUE: attrgetter("queue"),
    Kind.DEVICE: attrgetter("device"),
}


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
    """Its own budget is for the requests that it traces, which it selects by sector. Even looking
    at a request has a cost, so at the highest rates it uses windows too."""

    part, needs, subject = PART, PART.hooks[1:2], "block requests"
    event_ns, gated_ns, min_window_s = 900, 600, 0.02

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.totals = BlockTotals(owners)
        self.spare_budget = 0.0  # What the other parts leave of theirs.
        self._tunings = module.map("tunings", "I", "2I")
        self._patterns = module.map("patterns", "I", f"{7 + SPOTS}Q")
        self._flights = module.map("flights", "Q", "3Q2I")
        self._devices: dict[int, _Device] = {}
        self._cut_short: set[int] = set()  # Devices whose requests have outlasted the window.
        self._covered_ns = 0
        self._is_windowed = self._is_sampled = False

    @staticmethod
    def is_wanted(guests: Guests) -> bool:
        return True

    @property
    def window_budget(self) -> float:
        return max(self.spare_budget, (self.budget + self.spare_budget) / 2)

    @property
    def _tracing_budget(self) -> float:
        return min(self.budget, (self.budget + self.spare_budget) / 2)

    def snapshot(self) -> BlockTrace:
        self.totals.lost = self.module.count(Counter.LOST)
        for device in self.totals.devices.values():
            device.sampled |= self._is_windowed
        trace = self.totals.snapshot()
        self._is_sampled = any(device.sampled for device in trace.devices.values())
        return replace(trace, covered_ns=self._covered_ns)

    def sampling(self) -> str:
        return super().sampling() or "sampling block requests" * self._is_sampled

    async def before_detaching(self, limit_s: float) -> None:
        deadline_s = time.monotonic() + limit_s
        while any(self._flights.items()) and time.monotonic() < deadline_s:  # noqa: ASYNC110
            await asyncio.sleep(TAIL_POLL_S)
        self._cut_short = {flight[1] for _, flight in self._flights.items(remove=True)}

    async def remove_stale(self) -> None:
        """Forget the devices that have gone, and requests whose completion was missed."""
        known = set(self._devices)
        text = await in_thread(lambda: read_text(f"{self._owners.fs.proc}/diskstats"))
        present = {":".join(line.split(None, 2)[:2]) for line in (text or "").splitlines()}
        gone = {device for device in known if present and _number(device) not in present}
        # An old request may be a hung one, so it stays while there is room.
        is_crowded = sum(1 for _ in self._flights.items()) > self.module.sizes["flights"] / 2
        since_ns = time.monotonic_ns() - OLD_NS if is_crowded else 0
        self._flights.remove_if(lambda _, flight: flight[1] in gone or flight[2] < since_ns)
        for device in gone:
            self._patterns.remove(device)
            self._tunings.remove(device)
            self.totals.devices.pop(_number(device), None)
            del self._devices[device]

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        """A device whose slowest requests were not seen to end gives no times."""
        self._covered_ns += covered_ns
        senders: dict[tuple[int, int], list[Group]] = {}
        for group in grouped(tallies):
            if group.kind == Kind.NEW_DEVICE:
                if group.a not in self._devices and self._patterns.put(group.a):
                    self._devices[group.a] = _Device()
            elif group.a not in self._cut_short:
                senders.setdefault((group.who, group.a), []).append(group)
        for (pid, device), own in senders.items():
            self._account(pid, _number(device), own, covered_ns / open_ns)
        self._cut_short = set()
        self._adjust_sampling(covered_ns, is_windowed=open_ns < covered_ns)

    def _account(self, pid: int, number: str, groups: list[Group], scale: float) -> None:
        comm = max(group.comm for group in groups)  # Only some kinds have one.
        owner = self._owners.of_process(pid, comm) if pid else None
        all_times, sums = self.totals.times_of(number, owner), dict[str, int]()
        for kind, _, _, counts, size_bytes, _ in groups:
            if kind == Kind.FLUSH:
                sums["flushes"] = sum(counts.counts)
                continue
            if kind == Kind.HOST:
                sums["requests"], sums["host_ns"] = sum(counts.counts), counts.total_ns
                sums["size_bytes"] = size_bytes
            elif kind == Kind.QUEUE:
                sums["queue_ns"] = counts.total_ns
            for histogram in map(_HISTOGRAMS[kind], all_times):
                histogram.add_all(counts, scale)
        if owner and any(sums.values()):
            share = Share(**{name: round(value * scale) for name, value in sums.items()})
            self.totals.devices[number].shares.add(owner, share)

    def _adjust_sampling(self, covered_ns: int, is_windowed: bool) -> None:
        patterns = {number: pattern for (number,), pattern in self._patterns.items()}
        demands = {n: self._read(n, each, patterns.get(n)) for n, each in self._devices.items()}
        cap = fair_share(list(demands.values()), self._tracing_budget * covered_ns / TRACING_NS)
        self._is_windowed = is_windowed
        for number, device in self._devices.items():
            bits, spot_bits = _halvings(demands[number], cap), _halvings(demands[number], SPOTS)
            bits = device.bits if bits and bits == device.bits - 1 else bits
            if (bits, spot_bits) != (device.bits, device.spot_bits):
                device.bits, device.spot_bits = bits, spot_bits
                self._tunings.put(number, 2**bits - 1, 2**spot_bits - 1)

    def _read(self, number: int, device: _Device, pattern: Fields | None) -> int:
        """Return the number of the device's requests since the last call."""
        if pattern is None or pattern[0] == device.requests:
            return 0
        totals, (requests, sequential, spots) = self.totals.devices[_number(number)], pattern[:3]
        new: int = requests - device.requests
        ring = pattern[-SPOTS:]
        totals.judged, totals.sequential = requests, sequential
        totals.spots += [ring[i % SPOTS] for i in range(max(device.spots, spots - SPOTS), spots)]
        totals.sampled |= device.bits > 0
        self.cost_ns += (new >> device.bits) * TRACING_NS
        device.requests, device.spots = requests, spots
        return new
