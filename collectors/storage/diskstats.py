"""The counters of /proc/diskstats."""

import functools
import time
from typing import NamedTuple

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.storage.device_stacks import read_layouts
from vmtop.collectors.storage.stuck_requests import StallDetector, held_by_driver
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes
from vmtop.sample.core import PARTIAL
from vmtop.sample.disks import DISKSTATS, Disk, DiskCounters, DiskLayout, Disks, Stall

LAYOUT_TTL_NS = 10 * 10**9
LAYOUT_SHARE = 0.002  # Of a core. With hundreds of devices, layouts are read again less often.
# Devices that the kernel creates in advance, often dozens of them.
_PLACEHOLDERS = ("loop", "ram", "nbd", "zram")


def parse_line(line: str) -> tuple[str, str, DiskCounters]:
    """Returns name, major:minor and counters. Raises ValueError for a line of another shape."""
    major, minor, name, *rest = line.split()
    known = next((count for count in (17, 15, 11) if len(rest) >= count), None)
    if known is None:
        raise ValueError(line)
    return name, f"{int(major)}:{int(minor)}", DiskCounters(*map(int, rest[:known]))


class _Line(NamedTuple):
    name: str
    number: str
    counters: DiskCounters
    is_listed: bool


def _parse_if_valid(line: str) -> _Line | None:
    try:
        name, number, counters = parse_line(line)
    except ValueError:
        return None
    is_used = bool(counters.reads or counters.writes or counters.in_flight)
    return _Line(name, number, counters, is_used or not name.startswith(_PLACEHOLDERS))


class DiskstatsCollector(BlockingCollector[Disks]):
    source = DISKSTATS

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._numbers: dict[str, str] = {}
        self._layouts: dict[str, DiskLayout] = {}
        self._layouts_due_ns = self._read_ns = 0
        self._parsed: dict[str, _Line | None] = {}
        self._disks: dict[str, Disk] = {}
        self._detectors: dict[tuple[str, str], StallDetector] = {}

    def read(self) -> Result[Disks]:
        text = as_text(read_bytes(f"{self._fs.proc}/diskstats"))
        time_ns = time.monotonic_ns()
        lines = list(filter(str.strip, text.split("\n")))
        known = self._parsed  # An idle device's line does not change.
        self._parsed = {line: known.get(line) or _parse_if_valid(line) for line in lines}
        parsed = list(filter(None, self._parsed.values()))
        rows = [row for row in parsed if row.is_listed]
        self._update_layouts({row.name: row.number for row in rows}, time_ns)
        disks = {}
        for name, number, counters, _ in rows:
            disk = self._disks.get(name)
            if disk is None or disk.counters is not counters or counters.in_flight:
                stall = self._stall(name, number, counters, time_ns)
                disk = Disk(number, counters, self._layouts[name], stall)
            disks[name] = disk
        self._disks, self._read_ns = disks, time_ns
        if bad_lines := len(self._parsed) - len(parsed):
            detail = f"lines not understood: {bad_lines}"
            return Result(Disks(disks), PARTIAL, detail, time_ns=time_ns)
        return Result(Disks(disks), detail=f"devices: {len(rows)}", time_ns=time_ns)

    def _update_layouts(self, numbers: dict[str, str], time_ns: int) -> None:
        if numbers != self._numbers or time_ns >= self._layouts_due_ns:
            began_ns = time.thread_time_ns()
            self._layouts, self._numbers, self._disks = read_layouts(self._fs, numbers), numbers, {}
            rest_ns = (time.thread_time_ns() - began_ns) / LAYOUT_SHARE
            self._layouts_due_ns = time_ns + max(LAYOUT_TTL_NS, round(rest_ns))
            self._detectors = {k: d for k, d in self._detectors.items() if k in numbers.items()}

    def _stall(self, name: str, number: str, counters: DiskCounters, time_ns: int) -> Stall | None:
        if (detector := self._detectors.get((name, number))) is None:
            self._detectors[name, number] = StallDetector(counters, time_ns)
            return None
        detector.was_unchanged_until(self._read_ns)
        return detector.update(counters, time_ns, functools.partial(held_by_driver, self._fs, name))
