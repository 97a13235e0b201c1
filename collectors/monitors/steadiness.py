"""Tells a VM whose disk load is light and steady, and that can wait for its turn to be polled."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vmtop.sample.monitor import DriveCounters

CHANGE = 2  # A figure has changed if it rose or fell by this factor, beyond its floor.
HEAVY_SHARE = 0.3  # Of the time, spent waiting for requests.
UNSTEADY_NS = 15 * 10**9  # After a change, so that each of a series of bursts is seen.


class _Load(NamedTuple):
    requests_per_s: float
    waiting_share: float
    cpu_share: float  # Of the main loop and the iothreads.


_FLOORS = _Load(5, 0.1, 0.01)


def _differs(old: float, new: float, floor: float) -> bool:
    return max(old, new) + floor > CHANGE * (min(old, new) + floor)


class Steadiness:
    def __init__(self) -> None:
        self._totals = (0, 0)  # Requests, and the time that they took.
        self._load: _Load | None = None
        self._unsteady_until_ns = 0

    def record_poll(
        self, io: Mapping[str, DriveCounters], time_ns: int, elapsed_ns: int, ran_ns: float
    ) -> None:
        """`ran_ns` is QEMU's CPU time in the `elapsed_ns` since the poll before."""
        requests = sum([each.reads + each.writes + each.flushes for each in io.values()])
        spent_ns = sum([each.read_ns + each.write_ns + each.flush_ns for each in io.values()])
        growths = (requests - self._totals[0]) * 1e9, spent_ns - self._totals[1], ran_ns
        load = _Load(*(each / max(elapsed_ns, 1) for each in growths))
        if self._load and any(map(_differs, self._load[:2], load, _FLOORS)):
            self._unsteady_until_ns = time_ns + UNSTEADY_NS
        # The first poll has only the totals since the VM started.
        self._load, self._totals = load if ran_ns < math.inf else None, (requests, spent_ns)

    def is_steady(self, time_ns: int, elapsed_ns: int, ran_ns: float) -> bool:
        """Between polls, only QEMU's CPU time can show a change."""
        if (load := self._load) is None or time_ns < self._unsteady_until_ns:
            return False
        # A VM without requests is already polled seldom, and its rates must not expire.
        if not load.requests_per_s or load.waiting_share > HEAVY_SHARE:
            return False
        return not _differs(load.cpu_share, ran_ns / max(elapsed_ns, 1), _FLOORS.cpu_share)
