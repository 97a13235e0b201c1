"""The counters of /proc/diskstats."""

import functools
import time

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.storage.device_stacks import read_layouts
from vmtop.collectors.storage.stuck_requests import StallDetector, held_by_driver
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes
from vmtop.sample.core import PARTIAL
from vmtop.sample.disks import DISKSTATS, Disk, DiskCounters, DiskLayout, Disks, Stall

LAYOUT_TTL_NS = 10 * 10**9
# Devices that the kernel creates in advance, often dozens of them.
_PLACEHOLDERS = ("loop", "ram", "nbd", "zram")


def parse_line(line: str) -> tuple[str, str, DiskCounters]:
    """Returns name, major:minor and counters. Raises ValueError for a line of another shape."""
    major, minor, name, *rest = line.split()
    known = next((count for count in (17, 15, 11) if len(rest) >= count), None)
    if known is None:
        raise ValueError(line)
    return name, f"{int(major)}:{int(minor)}", DiskCounters(*map(int, rest[:known]))


class DiskstatsCollector(BlockingCollector[Disks]):
    source = DISKSTATS

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._numbers: dict[str, str] = {}
        self._layouts: dict[str, DiskLayout] = {}
        self._layouts_ns = 0
        self._detectors: dict[tuple[str, str], StallDetector] = {}

    def read(self) -> Result[Disks]:
        text = as_text(read_bytes(f"{self._fs.proc}/diskstats"))
        time_ns = time.monotonic_ns()
        rows, bad_lines = [], 0
        for line in filter(str.strip, text.split("\n")):
            try:
                name, number, counters = parse_line(line)
            except ValueError:
                bad_lines += 1
                continue
            used = counters.reads or counters.writes or counters.in_flight
            if used or not name.startswith(_PLACEHOLDERS):
                rows.append((name, number, counters))
        numbers = {name: number for name, number, _ in rows}
        if numbers != self._numbers or time_ns - self._layouts_ns > LAYOUT_TTL_NS:
            self._layouts = read_layouts(self._fs, numbers)
            self._numbers, self._layouts_ns = numbers, time_ns
            self._detectors = {k: d for k, d in self._detectors.items() if k in numbers.items()}
        disks = Disks(
            {
                name: Disk(
                    number, row, self._layouts[name], self._stall(name, number, row, time_ns)
                )
                for name, number, row in rows
            }
        )
        if bad_lines:
            return Result(disks, PARTIAL, f"lines not understood: {bad_lines}", time_ns=time_ns)
        return Result(disks, detail=f"devices: {len(rows)}", time_ns=time_ns)

    def _stall(self, name: str, number: str, counters: DiskCounters, time_ns: int) -> Stall | None:
        if (detector := self._detectors.get((name, number))) is None:
            self._detectors[name, number] = StallDetector(counters, time_ns)
            return None
        return detector.update(counters, time_ns, functools.partial(held_by_driver, self._fs, name))
