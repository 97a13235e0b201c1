"""The recent history of the charted figures, stored at four bytes a value."""

import itertools
import marshal
import math
import struct
from array import array
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.frame import Frame
from vmtop.model.packed_columns import BLOCK, Columns, in_blocks
from vmtop.model.tracing.latency import Distribution, Subject
from vmtop.model.tracing.lines import LineRow

LENGTH = 240
_KEY = attrgetter("key")
_FLOAT = struct.Struct("f")
_UNKNOWN = _FLOAT.pack(math.nan)
_PLAIN = 2  # The last marshal version that encodes equal values as equal bytes.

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
    "stores": ("ios_per_s", "await_ms"),
    "links": ("bytes_per_s",),
    "exits": ("per_s",),
}
_VACANT = SimpleNamespace(**dict.fromkeys(itertools.chain(*CHARTED.values())))
_EMPTY = Columns()


class Point(NamedTuple):
    time_us: int
    tables: dict[str, Columns] | None = None  # None until they are derived from a recording.
    has_rates: bool = True
    distributions: Columns = _EMPTY
    spots: Mapping[str, "array[int]"] = {}  # By device.
    lines: Sequence[LineRow] = ()
    seconds: float = 0.0


Series = list[float | None]


def make_point(time_us: int, frame: Frame, neighbour: Point | None = None) -> Point:
    known = (neighbour.tables if neighbour else None) or {}
    return Point(
        time_us,
        {
            table: _pack_figures(getattr(frame, table), names, known.get(table, _EMPTY))
            for table, names in CHARTED.items()
        },
        frame.interval_s is not None,
        _pack_distributions(frame, neighbour.distributions if neighbour else _EMPTY),
        {d.name: array("Q", [s % 2**64 for s in d.spots]) for d in frame.disks if d.spots},
        frame.trace,
        frame.interval_s or 0.0,
    )


def _pack_figures(rows: Sequence[Any], names: Sequence[str], known: Columns) -> Columns:
    keys = known.arrange(given := list(map(_KEY, rows)))
    if keys != given:
        by_key = dict(zip(given, rows, strict=True))
        rows = [by_key.get(key, _VACANT) for key in keys]
    return known.followed_by(keys, (_pack_column(rows, name) for name in names))


def _pack_column(rows: Sequence[Any], name: str) -> list[bytes]:
    values = [math.nan if v is None else v for v in map(attrgetter(name), rows)]
    packed, size = struct.pack(f"{len(values)}f", *values), BLOCK * _FLOAT.size
    return [packed[start : start + size] for start in range(0, len(packed), size)]


def _pack_distributions(frame: Frame, known: Columns) -> Columns:
    """Serializes them; as Python objects they would take eight times the memory."""
    found: dict[Hashable, Any] = {
        subject: each.distribution and tuple(each.distribution)
        for subject, each in frame.distributions.items()
    }
    keys = known.arrange(list(found))
    blocks = in_blocks(list(map(found.get, keys)))
    return known.followed_by(keys, [(marshal.dumps(block, _PLAIN) for block in blocks)])


def unpack(packed: bytes) -> Series:
    return [value if 0 <= value < math.inf else None for value in array("f", packed)]


def _distribution(block: bytes, row: int) -> Distribution | None:
    if (packed := marshal.loads(block)[row]) is None:
        return None
    buckets, counts, total_us, max_us = packed
    return Distribution(array("H", buckets), array("f", counts), total_us, max_us)


class History:
    """A sequence of points. It is immutable, so that a paused screen keeps its own copy."""

    def __init__(self, points: Sequence[Point] = (), state: DiagnosisState | None = None) -> None:
        self.state = state or DiagnosisState()  # After the last point.
        self.all_points = tuple(points[-LENGTH:])
        self.points = tuple(itertools.dropwhile(lambda p: not p.has_rates, self.all_points))
        # By table and count: the last points' tables, in runs that have the same rows.
        self._runs: dict[tuple[str, int], list[list[Columns]]] = {}

    def followed_by(self, time_us: int, frame: Frame, state: DiagnosisState) -> "History":
        point = make_point(time_us, frame, self.points[-1] if self.points else None)
        return History((*self.all_points, point), state)

    def followed_by_bare(self, time_us: int, frame: Frame, state: DiagnosisState) -> "History":
        """The new point has no figures. It is enough for a verdict, and costs next to nothing."""
        point = Point(time_us, None, frame.interval_s is not None, seconds=frame.interval_s or 0.0)
        return History((*self.all_points, point), state)

    def _last(self, count: int) -> Sequence[Point]:
        return self.points[-count:] if count > 0 else ()

    def packed_series(self, table: str, key: Hashable, name: str, count: int) -> bytes:
        """Up to `count` values, oldest first, for `unpack`."""
        if (table, count) not in self._runs:
            tables = [
                point.tables[table] if point.tables else _EMPTY for point in self._last(count)
            ]
            runs = itertools.groupby(tables, lambda each: id(each.keys))
            self._runs[table, count] = [list(run) for _, run in runs]
        column, place, cells = CHARTED[table].index(name), None, []
        for run in self._runs[table, count]:
            if place := run[0].place_of(key, place):
                block, start = place.block, place.row * _FLOAT.size
                cells += [each.cells[column][block][start : start + _FLOAT.size] for each in run]
            else:
                cells += [_UNKNOWN] * len(run)
        return b"".join(cells)

    def series(self, table: str, key: Hashable, name: str, count: int) -> Series:
        return unpack(self.packed_series(table, key, name, count))

    def distributions(self, subject: Subject, count: int) -> list[Distribution | None]:
        """Up to `count` distributions, oldest first."""
        found: list[Distribution | None] = []
        place = None
        for table in (point.distributions for point in self._last(count)):
            place = table.place_of(subject, place)
            found.append(place and _distribution(table.cells[0][place.block], place.row))
        return found
