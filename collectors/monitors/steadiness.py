"""Tells a VM whose disk load is light and steady, and that can wait for its turn to be polled."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vmtop.sample.monitor import DriveCounters

CHANGE = 2  # A figure has changed if it rose or fell by this factor, beyond its floor.
HEAVY_SHARE = 0.3  # Of the time, spent waiting for requests.
UNSTEADY_NS = 15 * 10**9  # After a change, so that each of a series of bursts is seen.
DOUBTED_NS = 3 * 10**9  # After a change of CPU time. A request counts only once it completes.
LEAST_TICK_NS = 5 * 10**8  # CPU time over less is too noisy.
LEAST_REQUESTS_PER_S, LEAST_WAITING_SHARE, LEAST_CPU_SHARE = 5, 0.1, 0.0002  # The floors.


class _Load(NamedTuple):
    requests_per_s: float
    waiting_share: float
    cpu_share: float  # Of the main loop and the iothreads.

    @property
    def least_cpu_share(self) -> float:
        """What a few requests take."""
        per_request = self.cpu_share / max(self.requests_per_s, LEAST_REQUESTS_PER_S)
        return max(per_request * LEAST_REQUESTS_PER_S, LEAST_CPU_SHARE)

    def differs_from(self, other: "_Load") -> bool:
        return _differs(
            self.requests_per_s, other.requests_per_s, LEAST_REQUESTS_PER_S
        ) or _differs(self.waiting_share, other.waiting_share, LEAST_WAITING_SHARE)


def _differs(old: float, new: float, floor: float) -> bool:
    return max(old, new) + floor > CHANGE * (min(old, new) + floor)


class Steadiness:
    def __init__(self) -> None:
        self._totals = (0, 0)  # Requests, and the time that they took.
        self._load: _Load | None = None
        self._changed_until_ns = self._doubted_until_ns = 0
        self._noted: tuple[int, float] = (0, 0)  # A time, and the CPU time from the poll to then.

    def record_poll(
        self, io: Mapping[str, DriveCounters], time_ns: int, elapsed_ns: int, ran_ns: float
    ) -> None:
        """`ran_ns` is QEMU's CPU time in the `elapsed_ns` since the poll before."""
        requests = sum([each.reads + each.writes + each.flushes for each in io.values()])
        spent_ns = sum([each.read_ns + each.write_ns + each.flush_ns for each in io.values()])
        growths = (requests - self._totals[0]) * 1e9, spent_ns - self._totals[1], ran_ns
        load = _Load(*(each / max(elapsed_ns, 1) for each in growths))
        if self._load and load.differs_from(self._load):
            self._changed_until_ns = time_ns + UNSTEADY_NS
        # The first poll has only the totals since the VM started.
        self._load, self._totals = load if ran_ns < math.inf else None, (requests, spent_ns)
        self._noted = time_ns, 0

    def record_tick(self, time_ns: int, ran_ns: float) -> None:
        """Between polls, only QEMU's CPU time shows a change. `ran_ns` is that since the poll."""
        noted_ns, noted_ran_ns = self._noted
        if (load := self._load) and time_ns - noted_ns >= LEAST_TICK_NS:
            self._noted = time_ns, ran_ns
            share = (ran_ns - noted_ran_ns) / (time_ns - noted_ns)
            if ran_ns == math.inf or _differs(load.cpu_share, share, load.least_cpu_share):
                self._doubted_until_ns = time_ns + DOUBTED_NS

    def has_changed(self, time_ns: int) -> bool:
        return time_ns < self._changed_until_ns

    def is_steady(self, time_ns: int) -> bool:
        if (load := self._load) is None or self.has_changed(time_ns):
            return False
        # A VM without requests is already polled seldom, and its rates must not expire.
        is_light = load.requests_per_s > 0 and load.waiting_share <= HEAVY_SHARE
        return is_light and time_ns >= self._doubted_until_ns
