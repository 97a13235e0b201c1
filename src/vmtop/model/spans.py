"""Pairs each reading with the previous distinct one. A frame needs no other state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from vmtop.model.storage.zfs_stack import with_zfs
from vmtop.sample.core import OK, STALE, Reading, Sample, Source
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.monitor import LIBVIRT, QMP, DriveCounters, Job, Monitor, Monitors
from vmtop.sample.pools import ZFS
from vmtop.sample.trace import BPF, FTRACE, BlockTrace, ExitTrace, LockTrace, RunqTrace

T = TypeVar("T")

_CURRENT_FOR_NS = 10**9
# A rate is held this long without a new reading. A frame therefore depends on no older sample, and
# seeking to a time gives the same frame as playing to it.
HOLD_MS = 10_000
SAMPLED = "-sampled"  # A suffix of a source's name.


class Span(Struct, Generic[T], frozen=True, gc=False):
    after: T
    time_ns: int
    before: T | None = None
    seconds: float | None = None
    held_ms: int = 0


def _advanced(span: Span[T] | None, value: T | None, time_ns: int, step_ms: int) -> Span[T] | None:
    if value is None:
        return None
    if span is None or time_ns < span.time_ns:
        return Span(value, time_ns)
    if time_ns == span.time_ns:
        if span.held_ms + step_ms >= HOLD_MS:
            return Span(value, time_ns, held_ms=HOLD_MS)
        return Span(value, time_ns, span.before, span.seconds, span.held_ms + step_ms)
    return Span(value, time_ns, span.after, (time_ns - span.time_ns) / 1e9)


class Change(Struct, Generic[T], frozen=True, gc=False):
    """Two readings of one thing's counters, such as a VM's or a link's.

    If the counters have not moved, every rate is 0 for any interval. `seconds` is then 1, so that
    the value stays equal from one frame to the next.
    """

    before: T | None
    after: T
    seconds: float | None


def change(before: T | None, after: T, seconds: float | None) -> Change[T]:
    return Change(before, after, 1.0 if before is after else seconds)


def change_of(span: Span[T] | None) -> Change[T] | None:
    return change(span.before, span.after, span.seconds) if span else None


def changes_by_key(
    before: Mapping[str, T], after: Mapping[str, T], seconds: float | None
) -> dict[str, Change[T]]:
    return {key: change(before.get(key), value, seconds) for key, value in after.items()}


@dataclass(frozen=True, slots=True)
class Traced(Generic[T]):
    """Two readings of one part of a trace, from the best source that has them."""

    source: str
    before: T
    after: T
    seconds: float

    def label(self, sampled: bool) -> str:
        return self.source + SAMPLED if sampled else self.source


class Monitored(Struct, frozen=True, gc=False):
    """What a VM's rows take from its monitor."""

    source: str
    monitor: Monitor
    io: Change[dict[str, DriveCounters]] | None
    exits: Change[dict[str, int]] | None


class MonitorSpans(Struct, frozen=True, gc=False):
    """One that `rests` is shared by the frames that follow, so its times are those of the first."""

    source: str
    monitor: Monitor
    io: Span[dict[str, DriveCounters]] | None
    exits: Span[dict[str, int]] | None
    jobs: Span[dict[str, Job]] | None
    failures: Span[dict[str, int]] | None
    changes: Monitored
    rests: bool = False  # Whether the last two readings were the same, and each was current.

    def read_at(self, time_ns: int) -> "MonitorSpans":
        io, exits, failures = (
            span and replace(span, time_ns=time_ns) for span in (self.io, self.exits, self.failures)
        )
        return replace(self, io=io, exits=exits, failures=failures)


def _advanced_monitor(
    old: MonitorSpans | None, source: str, monitor: Monitor, checked_ns: int, step_ms: int
) -> MonitorSpans:
    old = old if monitor.status == OK else None
    running = monitor.jobs if monitor.jobs and monitor.status == OK else None
    io_ns, exits_ns = monitor.io_ns or checked_ns, monitor.exits_ns or checked_ns
    io = _advanced(old.io if old else None, monitor.io, io_ns, step_ms)
    exits = _advanced(old.exits if old else None, monitor.exits, exits_ns, step_ms)
    jobs = _advanced(old.jobs if old else None, running, io_ns, step_ms)
    failures = _advanced(old.failures if old else None, monitor.failures, io_ns, step_ms)
    changes = Monitored(source, monitor, change_of(io), change_of(exits))
    return MonitorSpans(source, monitor, io, exits, jobs, failures, changes)


@dataclass(frozen=True)
class Spans:
    sources: dict[str, Span[Any] | None] = field(default_factory=dict)
    monitors: dict[str, MonitorSpans] = field(default_factory=dict)  # By VM.
    traces: dict[tuple[str, str], Span[Any] | None] = field(default_factory=dict)  # Source, part.
    checked_ns: dict[str, int] = field(default_factory=dict)  # By source of monitors.

    def of(self, source: Source[T]) -> Span[T] | None:
        return self.sources.get(source.name)

    def latest(self, source: Source[T]) -> T | None:
        return span.after if (span := self.of(source)) else None

    def monitor_of(self, key: str) -> Monitor | None:
        return found.monitor if (found := self.monitors.get(key)) else None

    def advanced(self, sample: Sample) -> "Spans":
        step_ms = round(sample.interval_s * 1000)
        sources = {
            name: _advanced(self.sources.get(name), _current(sample, r), r.time_ns, step_ms)
            for name, r in sample.sources.items()
        }
        # The last known layout serves even if its source is stale.
        if (disks := sources.get(DISKSTATS.name)) and (zfs := sample.reading(ZFS).data):
            sources[DISKSTATS.name] = replace(disks, after=with_zfs(disks.after, zfs))
        monitors: dict[str, MonitorSpans] = {}
        checked_ns = {}
        for source in (QMP, LIBVIRT):
            if found := sample.reading(source).data:
                monitors |= self._monitors(sample, source, found, step_ms)
                checked_ns[source.name] = found.checked_ns
        return Spans(sources, monitors, self._traces(sample, step_ms), checked_ns)

    def _traces(self, sample: Sample, step_ms: int) -> dict[tuple[str, str], Span[Any] | None]:
        spans = {}
        for source in (BPF, FTRACE):
            reading = sample.reading(source)
            for name in ("exits", "block", "runq", "locks"):
                if part := getattr(_current(sample, reading), name, None):
                    key = source.name, name
                    time_ns = reading.time_ns if part.covered_ns is None else part.covered_ns
                    spans[key] = _advanced(self.traces.get(key), part, time_ns, step_ms)
        return spans

    def _best(self, part: str) -> Traced[Any] | None:
        for source in (BPF, FTRACE):
            if (span := self.traces.get((source.name, part))) and span.before and span.seconds:
                return Traced(source.name, span.before, span.after, span.seconds)
        return None

    @cached_property
    def exit_trace(self) -> Traced[ExitTrace] | None:
        return self._best("exits")

    @cached_property
    def block_trace(self) -> Traced[BlockTrace] | None:
        return self._best("block")

    @cached_property
    def runq_trace(self) -> Traced[RunqTrace] | None:
        return self._best("runq")

    @cached_property
    def lock_trace(self) -> Traced[LockTrace] | None:
        return self._best("locks")

    def _monitors(
        self, sample: Sample, source: Source[Monitors], found: Monitors, step_ms: int
    ) -> dict[str, MonitorSpans]:
        reading, checked_ns, spans = sample.reading(source), found.checked_ns, {}
        is_new = checked_ns > self.checked_ns.get(source.name, checked_ns)
        is_outdated = _current(sample, reading) is None
        for key, monitor in found.vms.items():
            if is_outdated:
                monitor = Monitor(STALE, reading.detail, drives=monitor.drives)
            old = self.monitors.get(key)
            is_same = is_new and old is not None and old.monitor is monitor
            if old and old.rests:
                if is_same:
                    spans[key] = old
                    continue
                old = old.read_at(self.checked_ns[old.source])
            spans[key] = _advanced_monitor(old, source.name, monitor, checked_ns, step_ms)
            if is_same and not (monitor.io_ns or monitor.exits_ns or monitor.jobs):
                spans[key] = replace(spans[key], rests=True)
        return spans


def _current(sample: Sample, reading: Reading[T]) -> T | None:
    """The reading's data, or None if its source hangs and the data is outdated."""
    hung = reading.status == STALE and sample.time_ns - reading.time_ns > _CURRENT_FOR_NS
    return None if hung else reading.data
