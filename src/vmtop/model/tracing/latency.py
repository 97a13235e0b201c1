"""Latency distributions of the requests and waits that completed between two trace readings."""

import bisect
import itertools
import math
import operator
from array import array
from collections.abc import Container, Mapping
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.model.spans import Spans
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.layers import LAYERS
from vmtop.sample.trace import MAX_BUCKET, Latencies, bucket_middle_us, bucket_of
from vmtop.sample.vms import Vm

HOST, QUEUE, DEVICE, QEMU, RUNQ = MEASURES = ("host", "queue", "device", "qemu", "runq")
_MIDDLES_US = [bucket_middle_us(bucket) for bucket in range(MAX_BUCKET + 1)]


class Distribution(NamedTuple):
    buckets: "array[int]"  # In ascending order.
    counts: "array[float]"
    total_us: float | None
    max_us: float

    @property
    def size(self) -> float:
        return sum(self.counts)

    def percentiles_ms(self, *shares: float) -> list[float]:
        seen = list(itertools.accumulate(self.counts))
        places = [bisect.bisect_left(seen, share * seen[-1]) for share in shares]
        return [min(_MIDDLES_US[self.buckets[place]], self.max_us) / 1000 for place in places]

    def _middles_us(self) -> list[float]:
        return [us if (us := _MIDDLES_US[b]) < self.max_us else self.max_us for b in self.buckets]

    def _mean_of(self, values: list[float]) -> float:
        return sum(map(operator.mul, values, self.counts)) / self.size

    @property
    def mean_ms(self) -> float:
        known_us = per(self.total_us, self.size)
        return (self._mean_of(self._middles_us()) if known_us is None else known_us) / 1000

    @property
    def deviation_ms(self) -> float:
        mean_us = self._mean_of(middles_us := self._middles_us())
        return math.sqrt(self._mean_of([(us - mean_us) ** 2 for us in middles_us])) / 1000


def _from_counts(
    counts: Mapping[int, float], total_us: float | None, max_us: float
) -> Distribution:
    buckets = sorted(counts)
    return Distribution(
        array("H", buckets), array("f", [counts[b] for b in buckets]), total_us, max_us
    )


def between(before: Latencies | None, after: Latencies) -> Distribution | None:
    old = before.buckets if before else {}
    if old is after.buckets:
        return None
    counts = {b: n - was for b, n in after.buckets.items() if n != (was := old.get(b, 0))}
    if not counts or min(counts.values()) < 0:
        return None
    # The exact maximum covers the last reading only, and readings may have been dropped.
    exact = after.max_us and bucket_of(after.max_us) == max(counts)
    max_us = after.max_us if exact and after.max_us else _MIDDLES_US[max(counts)]
    old_ns = before.total_ns if before else 0
    known = after.total_ns is not None and old_ns is not None and after.total_ns >= old_ns
    return _from_counts(
        counts, ((after.total_ns or 0) - (old_ns or 0)) / 1000 if known else None, max_us
    )


def combined(parts: list[Distribution]) -> Distribution | None:
    counts: dict[int, float] = {}
    for part in parts:
        for bucket, count in zip(part.buckets, part.counts, strict=True):
            counts[bucket] = counts.get(bucket, 0) + count
    if not parts:
        return None
    total_us = sum(part.mean_ms * part.size for part in parts) * 1000
    return _from_counts(counts, total_us, max(part.max_us for part in parts))


class Measured(Struct, frozen=True, gc=False):
    name: str
    is_vm: bool
    source: str
    seconds: float
    distribution: Distribution | None  # None if nothing completed.


Subject = tuple[str, str]  # A device's name or a VM's key, and the measure.


def derive_distributions(
    spans: Spans, vms: dict[str, Vm], measures: Container[str] = MEASURES
) -> dict[Subject, Measured]:
    found = {}

    def add(
        subject: Subject, source: str, seconds: float, old: Latencies | None, new: Latencies
    ) -> None:
        if subject[1] in measures:
            vm = vms.get(subject[0])
            name = vm.name if vm else subject[0]
            found[subject] = Measured(name, vm is not None, source, seconds, between(old, new))

    if (block := spans.block_trace) and (disks := spans.of(DISKSTATS)):
        a, b = block.before, block.after
        for name, disk in disks.after.devices.items():
            if latencies := b.devices.get(number := disk.number):
                how = block.label(latencies.sampled), block.seconds
                add((name, DEVICE), *how, a.devices.get(number), latencies)
                for measure in (HOST, QUEUE) if number in b.uses else ():
                    old = getattr(a.uses.get(number), measure, None)
                    add((name, measure), *how, old, getattr(b.uses[number], measure))
        for key in filter(vms.__contains__, b.vms):
            for measure in (HOST, QUEUE, DEVICE):
                old, new = getattr(a.vms.get(key), measure, None), getattr(b.vms[key], measure)
                add((key, measure), block.label(new.sampled), block.seconds, old, new)
    if runq := spans.runq_trace:
        for key in filter(vms.__contains__, runq.after.vms):
            old, new = getattr(runq.before.vms.get(key), "waits", None), runq.after.vms[key].waits
            add((key, RUNQ), runq.label(new.sampled), runq.seconds, old, new)
    fine = spans.of(LAYERS)
    if fine and fine.before and fine.seconds and fine.after.vm in vms:
        old = fine.before.requests if fine.before.began_ns == fine.after.began_ns else None
        add((fine.after.vm, QEMU), "uprobes", fine.seconds, old, fine.after.requests)
    return found


class LatencyRow(Struct, gc=False):
    key: Subject
    name: str
    kind: str
    measure: str
    source: str
    per_s: float
    min_ms: float | None = None
    mean_ms: float | None = None
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    max_ms: float | None = None
    deviation_ms: float | None = None


def latency_row(subject: Subject, measured: Measured) -> LatencyRow:
    kind, found = "vm" if measured.is_vm else "disk", measured.distribution
    row = LatencyRow(subject, measured.name, kind, subject[1], measured.source, 0.0)
    if found:
        row.per_s, row.max_ms = found.size / measured.seconds, found.max_us / 1000
        row.min_ms, row.p50_ms, row.p90_ms, row.p99_ms = found.percentiles_ms(0, 0.5, 0.9, 0.99)
        row.mean_ms, row.deviation_ms = found.mean_ms, found.deviation_ms
    return row
