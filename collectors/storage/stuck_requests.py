"""Distinguishes requests that are stuck in a device from an in-flight count that has leaked.

Both look the same in one line of diskstats: a count above 0, no completions, and 100% busy. But a
count that the kernel leaked is a floor that stays while other requests come and go.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from vmtop.collectors.system.hostfs import HostFs, list_dir, read_text
from vmtop.sample.disks import DiskCounters, Stall

REMEMBERED_INTERVALS = 3
EXPLAINED_SHARE = 0.75  # The share of an in-flight count that completed requests must explain.
MAX_IN_FLIGHT = 2**31  # A larger count has underflowed.


class _Interval(NamedTuple):
    """An interval in which the device completed requests."""

    min_in_flight: int
    max_in_flight: int
    mean_depth: float


def _completions(c: DiskCounters) -> int:
    return c.reads + c.writes + (c.discards or 0) + (c.flushes or 0)


def _request_ms(c: DiskCounters) -> int:
    return c.read_ms + c.write_ms + (c.discard_ms or 0)


def held_by_driver(fs: HostFs, name: str) -> int | None:
    """For a blk-mq device, sysfs counts the driver's tags, and not the counter that can leak."""
    directory = f"{fs.sys}/block/{name.replace('/', '!')}"
    counts = (read_text(f"{directory}/inflight") or "").split()
    if not (counts and all(map(str.isdecimal, counts))):
        return None
    if held := sum(map(int, counts)):
        return held if list_dir(f"{directory}/mq") else None
    # With no path or no link to the disk, requests wait before they reach the driver.
    is_up = read_text(f"{directory}/device/state") in (None, "running", "live")
    return 0 if is_up and not name.startswith("dm-") else None


class StallDetector:
    """Tracks one device's counters from sample to sample."""

    def __init__(self, counters: DiskCounters, time_ns: int) -> None:
        self._last, self._last_ns = counters, time_ns
        self._completed_ns: int | None = None
        self._floor = counters.in_flight
        self._recent: deque[_Interval] = deque(maxlen=REMEMBERED_INTERVALS)

    def was_unchanged_until(self, time_ns: int) -> None:
        """Stands for the updates of a device that had the same counters and nothing in flight."""
        if time_ns > self._last_ns:
            self._last_ns, self._floor = time_ns, 0

    def update(
        self, counters: DiskCounters, time_ns: int, in_driver: Callable[[], int | None]
    ) -> Stall | None:
        """Returns None while the device completes requests, or has none in flight."""
        old, old_ns = self._last, self._last_ns
        self._last, self._last_ns = counters, time_ns
        if counters != old and _completions(counters) != _completions(old):
            depth = (_request_ms(counters) - _request_ms(old)) * 1e6 / max(time_ns - old_ns, 1)
            counts = sorted((old.in_flight, counters.in_flight))
            self._record(_Interval(counts[0], counts[1], depth), self._completed_ns != old_ns)
            self._completed_ns = time_ns
            return None
        self._floor = min(self._floor, counters.in_flight)
        if not counters.in_flight:
            return None
        return Stall(self._is_real(counters.in_flight, in_driver()), self._completed_ns)

    def _record(self, interval: _Interval, after_a_pause: bool) -> None:
        if after_a_pause:
            self._recent.clear()
        self._recent.append(interval)
        self._floor = min(each.min_in_flight for each in self._recent)

    def _is_real(self, in_flight: int, in_driver: int | None) -> bool | None:
        if in_driver or self._floor < in_flight < MAX_IN_FLIGHT:
            return True
        if in_flight >= MAX_IN_FLIGHT:
            return False
        if not self._recent:
            return None if in_driver is None else False
        # A load of constant depth never shows a lower count. Its queue stopped without draining.
        drained = in_flight < max(each.max_in_flight for each in self._recent)
        depth = max(each.mean_depth for each in self._recent)
        return not drained and depth >= in_flight * EXPLAINED_SHARE
