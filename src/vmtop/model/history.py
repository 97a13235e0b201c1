"""The recent past of the figures that are charted, at four bytes each."""

import math
from array import array
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

from vmtop.model.frame import Frame

LENGTH = 240

CHARTED = {
    "system": (
        "cpu_pct",
        "memory_used_bytes",
        "cpu_pressure_pct",
        "memory_pressure_pct",
        "io_pressure_pct",
        "disk_ios_per_s",
    ),
    "vms": ("cpu_pct", "steal_pct", "await_ms", "ios_per_s", "net_bytes_per_s", "exits_per_s"),
    "vcpus": ("cpu_pct", "steal_pct"),
    "vm_disks": ("ios_per_s", "await_ms"),
    "vm_nics": ("rx_bytes_per_s", "tx_bytes_per_s"),
    "disks": ("ios_per_s", "await_ms", "util_pct", "p50_ms", "p99_ms", "max_ms"),
    "links": ("bytes_per_s",),
    "exits": ("per_s",),
}


class _Columns(NamedTuple):
    places: dict[Hashable, int]
    values: dict[str, "array[float]"]


Point = dict[str, _Columns]
Series = list[float | None]


def make_point(frame: Frame, before: Point | None = None) -> Point:
    point = {}
    for table, names in CHARTED.items():
        rows = getattr(frame, table)
        places = {row.key: place for place, row in enumerate(rows)}
        if before and before[table].places == places:
            places = before[table].places
        values = {
            name: array("f", [math.nan if v is None else v for v in map(attrgetter(name), rows)])
            for name in names
        }
        point[table] = _Columns(places, values)
    return point


class History:
    """Immutable, so that a paused screen keeps its own."""

    def __init__(self, points: Sequence[Point] = ()) -> None:
        self.points = tuple(points[-LENGTH:])

    def extended(self, frame: Frame) -> "History":
        if frame.interval_s is None and not self.points:
            return self
        return History((*self.points, make_point(frame, self.points[-1] if self.points else None)))

    def series(self, table: str, key: Hashable, name: str, count: int) -> Series:
        """Up to `count` values, oldest first."""
        series: Series = []
        for point in self.points[-count:] if count > 0 else ():
            places, values = point[table]
            value = values[name][places[key]] if key in places else math.nan
            series.append(value if value == value else None)
        return series
