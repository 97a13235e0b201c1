"""The recent past of the figures that are charted, at four bytes each."""

import contextlib
import itertools
import math
from array import array
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.latency import Distribution, Subject
from vmtop.model.lines import LineRow

LENGTH = 240
_KEY = attrgetter("key")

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
    keys: list[Hashable]  # A dict would take five times as much, for each change of the rows.
    values: dict[str, "array[float]"]


class Point(NamedTuple):
    time_us: int
    tables: dict[str, _Columns] | None = None  # None while a replay has yet to derive them.
    has_rates: bool = True
    distributions: Mapping[Subject, Distribution] = {}
    spots: Mapping[str, "array[int]"] = {}  # By device.
    lines: Sequence[LineRow] = ()
    seconds: float = 0.0
    symptoms: tuple[Symptom, ...] = ()


Series = list[float | None]


def make_point(
    time_us: int, frame: Frame, symptoms: tuple[Symptom, ...], neighbour: Point | None
) -> Point:
    tables, known = {}, neighbour.tables if neighbour else None
    for table, names in CHARTED.items():
        rows = getattr(frame, table)
        keys = list(map(_KEY, rows))
        if known and known[table].keys == keys:
            keys = known[table].keys
        values = {
            name: array("f", [math.nan if v is None else v for v in map(attrgetter(name), rows)])
            for name in names
        }
        if known:  # What stays the same takes no more memory.
            old = known[table].values
            values = {
                n: old[n] if old[n].tobytes() == v.tobytes() else v for n, v in values.items()
            }
        tables[table] = _Columns(keys, values)
    distributions = {
        key: m.distribution for key, m in frame.distributions.items() if m.distribution
    }
    spots = {d.name: array("Q", [s % 2**64 for s in d.spots]) for d in frame.disks if d.spots}
    return Point(
        time_us,
        tables,
        frame.interval_s is not None,
        distributions,
        spots,
        frame.trace,
        frame.interval_s or 0.0,
        symptoms,
    )


def _place_of(key: Hashable, keys: list[Hashable], near: int) -> int | None:
    for start in (max(near - 8, 0), 0):
        with contextlib.suppress(ValueError):
            return keys.index(key, start)
    return None


class History:
    """Immutable, so that a paused screen keeps its own."""

    def __init__(self, points: Sequence[Point] = ()) -> None:
        self.all_points = tuple(points[-LENGTH:])
        self.points = tuple(itertools.dropwhile(lambda p: not p.has_rates, self.all_points))

    def series(self, table: str, key: Hashable, name: str, count: int) -> Series:
        """Up to `count` values, oldest first."""
        series: Series = []
        keys, place = None, None
        for point in self.points[-count:] if count > 0 else ():
            value = math.nan
            if tables := point.tables:
                own, values = tables[table]
                if own is not keys:
                    keys, place = own, _place_of(key, own, place or 0)
                value = value if place is None else values[name][place]
            series.append(value if 0 <= value < math.inf else None)
        return series
