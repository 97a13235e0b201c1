"""Converts the log's time stamps to the samples' clock.

The log uses the scheduler's clock, which NTP does not correct. After months of uptime it is minutes
away from the monotonic clock.
"""

import re
import time

from vmtop.collectors.system.hostfs import HostFs, read_text


def _seconds_ns(pattern: str, text: str | None) -> int | None:
    match = re.search(pattern + r"(\d{1,10}(?:\.\d+)?)\s", f"{text} ")
    return round(float(match[1]) * 1e9) if match else None


def uptime_ns(fs: HostFs) -> int | None:
    return _seconds_ns("^", read_text(f"{fs.proc}/uptime"))


def _scheduler_clock_ns(fs: HostFs) -> int | None:
    """Only ftrace's statistics show this clock. Reading them changes nothing."""
    top = f"{fs.sys}/kernel/tracing"
    if "[local]" not in (read_text(f"{top}/trace_clock") or ""):
        return None
    return _seconds_ns(r"now ts: +", read_text(f"{top}/per_cpu/cpu0/stats"))


class LogClock:
    def __init__(self, fs: HostFs, is_own_kernel: bool) -> None:
        log_now_ns = _scheduler_clock_ns(fs) if is_own_kernel else uptime_ns(fs)
        self.offset_ns = 0 if log_now_ns is None else time.monotonic_ns() - log_now_ns

    def correct(self, stamp_ns: int, earliest_ns: int | None, latest_ns: int) -> None:
        """Moves the clock as little as puts a stamp between the two times."""
        if earliest_ns is not None:
            self.offset_ns = max(self.offset_ns, earliest_ns - stamp_ns)
        self.offset_ns = min(self.offset_ns, latest_ns - stamp_ns)
