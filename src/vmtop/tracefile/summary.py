"""Summarizes the exits and block latency of a saved trace, in 8 bytes of memory per request."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from vmtop.sample.exits import HALTS
from vmtop.tracefile import pairs
from vmtop.tracefile.parse import exit_reason
from vmtop.tracefile.reader import HOST, Event, TraceFile

Row = dict[str, Any]


class Clock:
    """Converts trace time to microseconds. TSC ticks can be converted only with `tsc_hz`."""

    def __init__(self, tsc_hz: float | None) -> None:
        self._tsc_hz = tsc_hz

    def microseconds(self, length: float | int) -> float | None:
        if isinstance(length, float):
            return round(length * 1e6, 3)
        return round(length * 1e6 / self._tsc_hz, 3) if self._tsc_hz else None


class Summary:
    def __init__(self, clock: Clock, files: Sequence[TraceFile]) -> None:
        self._clock, self._files = clock, files
        self._events, self._exits, self._user_exits = Counter[str](), Counter[str](), Counter[str]()
        self._exit_us: dict[str, tuple[int, float]] = {}
        self._requests = Counter[tuple[str, str]]()
        self._request_us = defaultdict[tuple[str, str], "array[float]"](lambda: array("d"))
        self._first: Event | None = None
        self._last: Event | None = None

    def read(self, events: Iterable[Event]) -> Row:
        pairer, lost = pairs.Pairer(), 0
        for event in events:
            if lost != (lost := sum(file.lost for file in self._files)):
                pairer.forget()
            self._count(event)
            if pair := pairer.take(event):
                self._time(pair)
        return self._result()

    def _count(self, event: Event) -> None:
        line = event.line
        if self._first is None or event.time < self._first.time:
            self._first = event
        if self._last is None or event.time > self._last.time:
            self._last = event
        self._events[(pairs.qemu_event(event) or (line.event,))[0]] += 1
        if event.side == HOST and line.event in ("kvm_exit", "kvm_userspace_exit"):
            (self._exits if line.event == "kvm_exit" else self._user_exits)[exit_reason(line)] += 1

    def _time(self, pair: pairs.Pair) -> None:
        us, key = self._clock.microseconds(pair.length), (pair.start.side, pair.name)
        if pair.kind != pairs.EXIT:
            self._requests[key] += 1
            self._request_us[key].extend([] if us is None else [us])
        elif us is not None and pair.start.side == HOST:
            count, total_us = self._exit_us.get(pair.name, (0, 0.0))
            self._exit_us[pair.name] = count + 1, total_us + us

    def _result(self) -> Row:
        first, last = self._first, self._last
        same_clock = first and last and type(first.time) is type(last.time)
        span_us = (
            self._clock.microseconds(last.time - first.time)
            if first and last and same_clock
            else None
        )
        seconds = None if span_us is None else span_us / 1e6
        return {
            "duration_s": seconds,
            "lost_events": sum(file.lost for file in self._files),
            "skipped_lines": sum(file.skipped for file in self._files),
            "exits": [
                row | self._exit_times(row["reason"]) for row in _shares(self._exits, seconds)
            ],
            "user_exits": _shares(self._user_exits, seconds),
            "disks": [
                {"side": side, "device": device, "count": count}
                | _latency_statistics(sorted(self._request_us[side, device]))
                for (side, device), count in self._requests.most_common()
            ],
            "events": [{"event": name, "count": n} for name, n in self._events.most_common()],
        }

    def _exit_times(self, reason: str) -> Row:
        count, total_us = self._exit_us.get(reason, (0, 0.0))
        mean_us = round(total_us / count, 3) if count else None
        return {"mean_us": None, "halt_us": None} | {
            "halt_us" if reason in HALTS else "mean_us": mean_us
        }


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
