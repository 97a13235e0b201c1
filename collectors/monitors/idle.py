"""Detects from thread run times that a VM's counters have not changed, without querying QEMU."""

import contextlib
import math
from collections.abc import Iterable

from vmtop.collectors.system.hostfs import read_bytes
from vmtop.collectors.vms.guest import Guest

# Threads keep running after a reply, and the kernel accounts their time only once they sleep.
# Unless that time is discounted, each poll would trigger the next.
SETTLE_S = 0.05
POLL_OVERHEAD_NS = 2_000_000
IDLE_NS = 200_000  # The run time of a timer or a stray packet.
# Run time counts as possible I/O if it exceeds the usual by as much as a few requests take.
BACKGROUND_NS, BACKGROUND_SLACK = 2_000_000, 1.5


class IdleTracker:
    """Tracks one group of counters, which cannot change while the threads behind them sleep."""

    def __init__(self) -> None:
        self.polled_ns = 0
        self.valid_ns = 0  # The latest time at which the polled values were known to be current.
        self._run_ns: int | None = None

    def record_poll(self, time_ns: int, run_ns: int | None) -> None:
        self.valid_ns = self.polled_ns = time_ns
        self._run_ns = run_ns

    def discount_overhead(self, run_ns: int | None) -> None:
        if self.ran_since_poll_ns(run_ns) < POLL_OVERHEAD_NS:
            self._run_ns = run_ns

    def ran_since_poll_ns(self, run_ns: int | None) -> float:
        return math.inf if run_ns is None or self._run_ns is None else run_ns - self._run_ns

    def confirm_idle(self, checked_ns: int, run_ns: int | None) -> bool:
        """If the threads have slept, extends the counters' validity to `checked_ns`."""
        if self.ran_since_poll_ns(run_ns) > IDLE_NS:
            return False
        self.valid_ns = max(self.valid_ns, checked_ns)
        return True

    def timestamp(self, checked_ns: int) -> int | None:
        """Returns None if the counters are valid at `checked_ns`, the time of the whole reading."""
        return None if self.valid_ns == checked_ns else self.valid_ns


class BackgroundLoad:
    """Recognizes a QEMU that runs only for timers and packets, and does no disk I/O."""

    def __init__(self) -> None:
        self._share = 0.0  # Of the time between the last two polls, for which QEMU ran.
        self._device_bytes: list[bytes] | None = None

    def record_poll(self, guest: Guest, ran_ns: float, elapsed_ns: int, did_io: bool) -> None:
        self._share = ran_ns / elapsed_ns if ran_ns < math.inf else 0
        self._device_bytes = None if did_io else _read_device_bytes(guest)

    def explains(self, guest: Guest, ran_ns: float, elapsed_ns: int) -> bool:
        """Whether QEMU has run no more than usual since the last poll, and accessed no device."""
        if ran_ns < BACKGROUND_NS:
            return True
        is_usual = ran_ns < BACKGROUND_NS + self._share * elapsed_ns * BACKGROUND_SLACK
        return is_usual and _read_device_bytes(guest) == self._device_bytes


def read_run_ns(guest: Guest, tids: Iterable[int]) -> int | None:
    with contextlib.suppress(OSError, ValueError, IndexError):
        times = (read_bytes(f"{guest.directory}/task/{tid}/schedstat").split()[0] for tid in tids)
        return sum(map(int, times)) or None
    return None


def _read_device_bytes(guest: Guest) -> list[bytes] | None:
    """The read_bytes and write_bytes lines of /proc/PID/io."""
    with contextlib.suppress(OSError):
        return read_bytes(f"{guest.directory}/io").split(b"\n")[4:6]
    return None
