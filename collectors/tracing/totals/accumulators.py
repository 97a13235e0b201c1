"""Latency histograms and per-owner totals, used by the other modules of this package."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from vmtop.collectors.tracing.totals.owners import Owner
from vmtop.sample.trace import OTHERS, Latencies, bucket_of

T = TypeVar("T")

MAX_PROGRAMS = 32
REST = Owner(None, OTHERS)
FORGET_AFTER_S = 30


class Counts(NamedTuple):
    """The events of one histogram in one reading."""

    buckets: Sequence[int]
    counts: Sequence[int]
    total_ns: int
    max_ns: int


class Histogram:
    def __init__(self) -> None:
        self._buckets: dict[int, float] = {}
        self._total_ns = 0.0
        self._max_ns: int | None = None
        self._last = Latencies({}, None, False, 0)

    def add(self, bucket: int, count: float, total_ns: float, max_ns: int) -> None:
        self._buckets[bucket] = self._buckets.get(bucket, 0) + count
        self._total_ns += total_ns
        self._max_ns = max(self._max_ns or 0, max_ns)

    def add_all(self, counts: Counts, scale: float) -> None:
        buckets = self._buckets
        for bucket, count in zip(counts.buckets, counts.counts, strict=True):
            buckets[bucket] = buckets.get(bucket, 0) + count * scale
        self._total_ns += counts.total_ns * scale
        self._max_ns = max(self._max_ns or 0, counts.max_ns)

    def add_one(self, ns: int, weight: float = 1) -> None:
        self.add(bucket_of(ns // 1000), weight, ns * weight, ns)

    def snapshot(self, sampled: bool) -> Latencies:
        last = self._last
        if self._max_ns is not None:
            buckets = dict(zip(self._buckets, map(round, self._buckets.values()), strict=True))
            self._last = Latencies(buckets, self._max_ns // 1000, sampled, round(self._total_ns))
        elif (last.max_us, last.sampled) != (None, sampled):
            self._last = Latencies(last.buckets, None, sampled, last.total_ns)
        self._max_ns = None
        return self._last


class ByOwner(Generic[T]):
    """A total for each VM and program that was seen recently."""

    def __init__(self, zero: T, plus: Callable[[T, T], T]) -> None:
        self._zero, self._plus = zero, plus
        self._vms: dict[str, T] = {}
        self._programs: dict[str, T] = {}
        self._seen_s: dict[Owner, float] = {}
        self._snapshot_s = 0.0

    def add(self, owner: Owner, amount: T) -> None:
        if not (owner.vm or owner in self._seen_s or len(self._programs) < MAX_PROGRAMS):
            owner = REST
        totals, name = (self._vms, owner.vm) if owner.vm else (self._programs, owner.program)
        totals[name] = self._plus(totals.get(name, self._zero), amount)
        self._seen_s[owner] = time.monotonic()

    def snapshot(self) -> tuple[dict[str, T], dict[str, T]]:
        # An owner seen since the last snapshot is kept, however long the interval.
        since_s, self._snapshot_s = self._snapshot_s - FORGET_AFTER_S, time.monotonic()
        for owner in [owner for owner, seen_s in self._seen_s.items() if seen_s < since_s]:
            del (self._vms if owner.vm else self._programs)[owner.vm or owner.program]
            del self._seen_s[owner]
        return self._vms.copy(), self._programs.copy()
