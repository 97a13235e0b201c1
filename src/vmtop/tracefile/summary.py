"""Summarizes the exits and block latency of a saved trace, in 8 bytes of memory per request."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vmtop.sample.exits import HALTS, WFE
from vmtop.tracefile import pairs
from vmtop.tracefile.parse import QEMU_LOG, Time, exit_reason
from vmtop.tracefile.reader import HOST, Event, TraceFile
from vmtop.tracefile.reasons import UNKNOWN

MAX_STEPS_BACK = 0.1  # Of all events. Unsynchronized CPUs cause a few; time differences, half.

Row = dict[str, Any]


class Clock:
    """Converts trace time to microseconds. TSC ticks can be converted only with `tsc_hz`."""

    def __init__(self, tsc_hz: float | None) -> None:
        self._tsc_hz = tsc_hz

    def microseconds(self, length: Time | None) -> float | None:
        if length is None:
            return None
        if isinstance(length, float):
            return round(length * 1e6, 3)
        return round(length * 1e6 / self._tsc_hz, 3) if self._tsc_hz else None


class _Span:
    """The first and last events on one clock."""

    def __init__(self) -> None:
        self._ends: tuple[Event, Event] | None = None
        self._first = self._last = self._previous = math.nan
        self._count = self._steps_back = 0

    def add(self, time: Time, event: Event) -> None:
        self._count += 1
        self._steps_back += time < self._previous
        self._previous = time
        if self._ends is None:
            self._ends, self._first, self._last = (event, event), time, time
        elif time > self._last:
            self._ends, self._last = (self._ends[0], event), time
        elif time < self._first:
            self._ends, self._first = (event, self._ends[1]), time

    @property
    def length(self) -> Time | None:
        return pairs.elapsed(*self._ends) if self._ends else None

    @property
    def is_disordered(self) -> bool:
        return self._steps_back > max(2, self._count * MAX_STEPS_BACK)


class Summary:
    def __init__(self, clock: Clock, files: Sequence[TraceFile]) -> None:
        self._clock, self._files, self._pairer = clock, files, pairs.Pairer()
        self._events, self._exits = Counter[str](), Counter[str]()
        self._user_exits, self._qemu_exits = Counter[str](), Counter[str]()
        self._exit_us: dict[str, tuple[int, float]] = {}
        self._requests = Counter[tuple[str, str]]()
        self._request_us = defaultdict[tuple[str, str], "array[float]"](lambda: array("d"))
        self._kernel_span, self._qemu_span = _Span(), _Span()  # Uptime, and the time of day.
        self._untimed: set[str] = set()  # Tracers.
        self._by_buffer = defaultdict[tuple[str, str, str], int](int)  # Side, event and instance.

    def read(self, events: Iterable[Event]) -> Row:
        for event in events:
            self._count(event)
            if pair := self._pairer.take(event):
                self._time(pair)
        for (_, name, _), count in self._by_buffer.items():
            self._events[name] += count
        return self._result()

    def _count(self, event: Event) -> None:
        line = event.line
        if event.time is None:
            self._untimed.add(line.tracer)
        else:
            span = self._qemu_span if line.tracer == QEMU_LOG else self._kernel_span
            span.add(event.time, event)
        name = (pairs.qemu_event(line) or (line.event,))[0]
        self._by_buffer[event.side, name, line.instance] += 1
        if event.side != HOST:
            return
        if line.event == "kvm_exit":
            self._exits[exit_reason(line)] += 1
        elif line.event == "kvm_userspace_exit":
            self._user_exits[exit_reason(line)] += 1
        elif name == "kvm_run_exit":
            self._qemu_exits[exit_reason(line)] += 1
        elif pairs.is_wfe(line) and self._exits[pairs.WFX]:
            self._exits.update({pairs.WFX: -1, WFE: 1})

    def _time(self, pair: pairs.Pair) -> None:
        us, key = self._clock.microseconds(pair.length), (pair.start.side, pair.name)
        if pair.kind != pairs.EXIT:
            self._requests[key] += 1
            self._request_us[key].extend([] if us is None else [us])
        elif us is not None and pair.start.side == HOST:
            count, total_us = self._exit_us.get(pair.name, (0, 0.0))
            self._exit_us[pair.name] = count + 1, total_us + us

    def _result(self) -> Row:
        span = self._qemu_span if self._kernel_span.length is None else self._kernel_span
        if span.is_disordered:
            self._request_us.clear()
        if span.is_disordered or not self._pairer.tells_vcpus_apart:
            self._exit_us.clear()
        span_us = self._clock.microseconds(span.length)
        is_timed = not (span.is_disordered or self._untimed)
        seconds = round(span_us / 1e6, 9) if is_timed and span_us is not None else None
        return {
            "duration_s": seconds,
            "lost_events": sum(file.lost for file in self._files),
            "skipped_lines": sum(file.skipped for file in self._files),
            "exits": [
                row | self._exit_times(row["reason"]) for row in _shares(+self._exits, seconds)
            ],
            "user_exits": _shares(self._user_exits or self._qemu_exits, seconds),
            "disks": [
                {"side": side, "device": device, "count": count}
                | _latency_statistics(sorted(self._request_us[side, device]))
                for (side, device), count in self._requests.most_common()
            ],
            "events": [{"event": name, "count": n} for name, n in self._events.most_common()],
            "notes": [*self._notes_on_times(span), *self._notes_on_counts()],
        }

    def _exit_times(self, reason: str) -> Row:
        count, total_us = self._exit_us.get(reason, (0, 0.0))
        mean_us = round(total_us / count, 3) if count else None
        return {"mean_us": None, "halt_us": None} | {
            "halt_us" if reason in HALTS else "mean_us": mean_us
        }

    def _notes_on_times(self, span: _Span) -> Iterator[str]:
        for tracer in sorted(self._untimed):
            yield f"No times or rates: {why_untimed(tracer)}."
        if span.is_disordered:
            yield "No times or rates: the timestamps are out of order, as with --deltatime."
        elif span.length is not None and self._clock.microseconds(span.length) is None:
            yield "No times or rates: the clock counts ticks; give their frequency with --tsc-khz."
        if self._exits and not self._events["kvm_entry"]:
            yield "No exit times: record kvm_entry too."
        elif not self._pairer.tells_vcpus_apart:
            yield "No exit times: the vCPUs cannot be told apart; add tid to perf script's -F."
        if self._events["block_rq_issue"] and not self._events["block_rq_complete"]:
            yield "No block latency: record block_rq_complete too."
        elif self._events["block_rq_complete"] and not self._events["block_rq_issue"]:
            yield "No block latency: record block_rq_issue too."

    def _notes_on_counts(self) -> Iterator[str]:
        if any(file.lost for file in self._files):
            yield "Counts and rates are too low, because events were lost; use a larger buffer."
        if self._user_exits and not self._exits:
            yield "No kvm_exit events: record them too. On arm64, perf script needs --guest-code."
        if list(self._exits) == ["IRQ"]:
            yield "If the kernel is 4.19, the reasons may be wrong: it can call every exit IRQ."
        if count := self._exits[UNKNOWN]:
            yield f"Exits whose text gives no reason: {count:,}."
        if count := self._pairer.unreadable_requests:
            yield f"Block events whose text gives no device and sector: {count:,}."
        copies = Counter((side, name) for side, name, _ in self._by_buffer)
        if names := sorted({name for (_, name), count in copies.items() if count > 1}):
            yield f"Summed over buffers that may hold the same events: {', '.join(names)}."
        for file in self._files:
            if file.skipped:
                where = f" of {file.path}" if len(self._files) > 1 else ""
                yield f"The first line that was not understood is line {file.first_skipped}{where}."


def why_untimed(tracer: str) -> str:
    if tracer == QEMU_LOG:
        return "the log has no timestamps; start QEMU with -msg timestamp=on"
    return "the trace has no timestamps; add time to perf script's -F"


def _shares(counts: Counter[str], seconds: float | None) -> list[Row]:
    return [
        {
            "reason": reason,
            "count": count,
            "share_pct": round(100 * count / counts.total(), 3),
            "per_s": round(count / seconds, 3) if seconds else None,
        }
        for reason, count in counts.most_common()
    ]


def _latency_statistics(sorted_us: list[float]) -> Row:
    shares = {"min_ms": 0.0, "p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1.0}
    if not (count := len(sorted_us)):
        return dict.fromkeys(["mean_ms", *shares])
    found = {
        name: sorted_us[max(math.ceil(share * count) - 1, 0)] for name, share in shares.items()
    }
    return {
        name: round(us / 1000, 6)
        for name, us in ({"mean_ms": sum(sorted_us) / count} | found).items()
    }
