"""Pairs each reading with the distinct one before it. This is all the state that a frame needs."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from vmtop.sample.core import OK, STALE, Reading, Sample, Source
from vmtop.sample.monitor import LIBVIRT, QMP, DriveCounters, Monitor
from vmtop.sample.trace import FTRACE, ExitTrace

T = TypeVar("T")

_CURRENT_FOR_NS = 10**9
# A rate stands for this long without a new reading. So a frame depends on no earlier sample, and
# seeking to a time gives what playing to it does.
HOLD_MS = 10_000


@dataclass(frozen=True, slots=True)
class Span(Generic[T]):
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
            return Span(value, time_ns)
        return Span(value, time_ns, span.before, span.seconds, span.held_ms + step_ms)
    return Span(value, time_ns, span.after, (time_ns - span.time_ns) / 1e9)


@dataclass(frozen=True, slots=True)
class MonitorSpans:
    source: str
    monitor: Monitor
    io: Span[dict[str, DriveCounters]] | None = None
    exits: Span[dict[str, int]] | None = None


@dataclass(frozen=True)
class Spans:
    sources: dict[str, Span[Any] | None] = field(default_factory=dict)
    monitors: dict[str, MonitorSpans] = field(default_factory=dict)  # By VM.
    exit_trace: Span[ExitTrace] | None = None

    def of(self, source: Source[T]) -> Span[T] | None:
        return self.sources.get(source.name)

    def advanced(self, sample: Sample) -> "Spans":
        step_ms = round(sample.interval_s * 1000)
        sources = {
            name: _advanced(self.sources.get(name), _current(sample, r), r.time_ns, step_ms)
            for name, r in sample.sources.items()
        }
        trace = _current(sample, sample.reading(FTRACE))
        exits = trace.exits if trace else None
        exit_trace = _advanced(self.exit_trace, exits, exits.covered_ns, step_ms) if exits else None
        return Spans(sources, self._monitors(sample, step_ms), exit_trace)

    def _monitors(self, sample: Sample, step_ms: int) -> dict[str, MonitorSpans]:
        spans = {}
        for source in (QMP, LIBVIRT):
            reading = sample.reading(source)
            if reading.data is None:
                continue
            current, checked_ns = _current(sample, reading), reading.data.checked_ns
            for key, monitor in reading.data.vms.items():
                if current is None:
                    monitor = Monitor(STALE, reading.detail, drives=monitor.drives)
                old = self.monitors.get(key) if monitor.status == OK else None
                io, exits = (old.io, old.exits) if old else (None, None)
                spans[key] = MonitorSpans(
                    source.name,
                    monitor,
                    _advanced(io, monitor.io, monitor.io_ns or checked_ns, step_ms),
                    _advanced(exits, monitor.exits, monitor.exits_ns or checked_ns, step_ms),
                )
        return spans


def _current(sample: Sample, reading: Reading[T]) -> T | None:
    """A source that hangs leaves its last data in the sample. That says nothing of now."""
    hung = reading.status == STALE and sample.time_ns - reading.time_ns > _CURRENT_FOR_NS
    return None if hung else reading.data
