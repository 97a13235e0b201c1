"""Totals of block requests by device, by VM and by program."""

import math
import operator
from collections import defaultdict

from msgspec.structs import astuple

from vmtop.collectors.tracing.totals.accumulators import ByOwner, Histogram
from vmtop.collectors.tracing.totals.owners import Owner, Owners
from vmtop.sample.trace import BlockTrace, DeviceUse, RequestTimes, Share

SPOTS = 32  # Request positions that are kept for each device and reading.


def fair_share(demands: list[float], supply: float) -> float:
    """The max-min fair cap: all demands fit the supply, and smaller ones are met in full."""
    for served, demand in enumerate(sorted(demands)):
        if demand > supply / (len(demands) - served):
            return supply / (len(demands) - served)
        supply -= demand
    return math.inf


def _plus(a: Share, b: Share) -> Share:
    return Share(*map(operator.add, astuple(a), astuple(b)))


def _downsampled(spots: list[int]) -> tuple[int, ...]:
    return tuple(spots[:: math.ceil(len(spots) / SPOTS) or 1])


class Times:
    def __init__(self) -> None:
        self.host, self.queue, self.device = Histogram(), Histogram(), Histogram()

    def snapshot(self, sampled: bool) -> RequestTimes:
        return RequestTimes(*(h.snapshot(sampled) for h in (self.host, self.queue, self.device)))


class DeviceTotals:
    def __init__(self) -> None:
        self.times = Times()
        self.shares = ByOwner(Share(), _plus)
        self.judged = self.sequential = 0
        self.spots: list[int] = []
        self.sampled = False  # Since the last snapshot.


class BlockTotals:
    def __init__(self, owners: Owners) -> None:
        self.owners, self.lost = owners, 0
        self.devices: defaultdict[str, DeviceTotals] = defaultdict(DeviceTotals)
        self._vms: defaultdict[str, Times] = defaultdict(Times)

    def times_of(self, number: str, owner: Owner | None) -> tuple[Times, ...]:
        """The histograms that a request is added to: its device's, and its VM's if it has one."""
        device = self.devices[number].times
        return (device, self._vms[owner.vm]) if owner and owner.vm else (device,)

    def snapshot(self) -> BlockTrace:
        running, sampled_vms = self.owners.running_vms(), set[str]()
        latencies, uses = {}, {}
        for number, device in self.devices.items():
            times = device.times.snapshot(device.sampled)
            vms, programs = device.shares.snapshot()
            counts = (device.judged, device.sequential, _downsampled(device.spots))
            latencies[number] = times.device
            uses[number] = DeviceUse(times.host, times.queue, vms, programs, *counts)
            sampled_vms.update(vms if device.sampled else ())
            device.spots, device.sampled = [], False
        for key in self._vms.keys() - running:
            del self._vms[key]
        by_vm = {key: times.snapshot(key in sampled_vms) for key, times in self._vms.items()}
        return BlockTrace(self.lost, latencies, uses, by_vm)
