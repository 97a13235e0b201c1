"""`vmtop diff`: what differs between two time ranges, the largest change first."""

import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

from vmtop.errors import VmtopError
from vmtop.export.dump import aligned
from vmtop.fields import units
from vmtop.fields.field import Field, Row
from vmtop.fields.tables import TABLES
from vmtop.model.counters import per
from vmtop.model.frame import Frame
from vmtop.playback.fold import Fold, Scope
from vmtop.playback.replay import Excerpt
from vmtop.recording.reader import VM_HISTOGRAMS

TOP_ROWS = 30
MIN_RATIO = 1.3  # Smaller changes are noise.
# Added to both sides, so that a change between two tiny values does not rank first.
_FLOORS = {
    units.PERCENT: 5,
    units.MILLISECONDS: 0.5,
    units.RATE: 20,
    units.BYTE_RATE: 200_000,
    units.BYTES: 64 << 20,
    units.NUMBER: 0.5,
}
# By table: the fields that name a row, its figures, and its configuration.
_COMPARED = {
    "findings": ("kind victim", "", "culprit"),
    "system": ("", "cpu_pct memory_used_bytes swap_used_bytes cpu_pressure_pct memory_pressure_pct io_pressure_pct", "cpus memory_bytes"),
    "vms": ("name", "cpu_pct steal_pct rss_bytes swap_bytes ios_per_s io_bytes_per_s await_ms net_bytes_per_s drops_per_s exits_per_s", "pid state accelerator vcpus memory_bytes"),
    "vm_setup": ("vm", "throttled_pct", "pinning quota_pct memory_limit_bytes balloon_bytes"),
    "vm_storage": ("vm name", "", "file format cache_mode effective_cache_mode aio iothread queues backing snapshots size_bytes"),
    "io_limits": ("vm disk set_by kind", "", "limit"),
    "vm_services": ("vm kind address", "", "connected"),
    "disks": ("name", "ios_per_s read_bytes_per_s write_bytes_per_s await_ms queue_depth util_pct p99_ms", "below"),
    "stores": ("kind name", "ios_per_s bytes_per_s await_ms used_pct metadata_used_pct rtt_ms retransmits_per_s", "health below"),
    "store_members": ("store name", "", "state"),
    "volumes": ("mount", "free_bytes", "size_bytes"),
    "links": ("name", "bytes_per_s drops_per_s errors_per_s", "state mtu bridge vni group addresses"),
    "endpoints": ("remote", "", "floods"),
    "routes": ("destination route_table metric", "", "gateway device"),
}  # fmt: skip
_OF_A_VM = ("vm_setup", "vm_storage", "io_limits", "vm_services")
_FOLLOW_THE_VMS = ("store_members",)  # librbd connects to an OSD only when a VM needs it.

RowId = tuple[str, str]  # A table, and the name of a row.


class Change(NamedTuple):
    table: str
    name: str
    field: str | None  # None if the row is on one side only.
    before: object
    after: object
    rank: float | None = None  # None for the configuration.


class Changes(NamedTuple):
    ranges: list[str]
    setup: list[Change]
    figures: list[Change]


_Figures = tuple[float | None, ...]
_Digest = tuple[str, datetime, list[tuple[RowId, Row, _Figures]]]


def _tuples(rows: Sequence[Row], names: str) -> Iterable[tuple[Any, ...]]:
    columns = [map(attrgetter(name), rows) for name in names.split()]
    return zip(*columns, strict=True) if columns else repeat(())


@functools.lru_cache(maxsize=1 << 16)
def _row_id(table: str, names: tuple[object, ...]) -> RowId:
    return table, " ".join(str(name or "") for name in names).strip()


def _digest(frame: Frame) -> _Digest | None:
    if frame.interval_s is None:
        return None
    found: list[tuple[RowId, Row, _Figures]] = []
    for table, (names, figures, _) in _COMPARED.items():
        rows = getattr(frame, table)
        ids = map(_row_id, repeat(table), _tuples(rows, names))
        found += zip(ids, rows, _tuples(rows, figures), strict=False)
    return frame.sample.host, frame.time, found


class _Means:
    """Of one row's figures. They are added up only when they change, which those of an idle VM
    seldom do."""

    def __init__(self, figures: _Figures) -> None:
        self.figures, self.repeats = figures, 0
        self._sums, self._counts = [0.0] * len(figures), [0] * len(figures)

    def change_to(self, figures: _Figures) -> None:
        for place, value in enumerate(self.figures):
            if value is not None:
                self._sums[place] += value * self.repeats
                self._counts[place] += self.repeats
        self.figures, self.repeats = figures, 0

    def result(self) -> list[float | None]:
        self.change_to(self.figures)
        return list(map(per, self._sums, self._counts))


class _Side:
    """One of the two ranges: the mean of each figure, and the last version of each row."""

    def __init__(self) -> None:
        self.rows: dict[RowId, Row] = {}
        self.means: dict[RowId, _Means] = {}
        self._first: datetime | None = None
        self._last: tuple[str, datetime] | None = None

    def take(self, digest: _Digest) -> None:
        host, time, rows = digest
        self._first, self._last = self._first or time, (host, time)
        for row_id, row, figures in rows:
            self.rows[row_id] = row
            if (means := self.means.get(row_id)) is None:
                means = self.means[row_id] = _Means(figures)
            elif means.figures != figures:
                means.change_to(figures)
            means.repeats += 1

    def describe_range(self) -> str:
        if self._last is None:
            raise VmtopError("one of the two ranges holds no full interval")
        host, last = self._last
        return f"{host} {self._first:%Y-%m-%d %H:%M:%S} to {last:%H:%M:%S} {last.tzname()}"


def _read_sides(excerpt: Excerpt, scope: Scope, second_us: float = math.inf) -> list[_Side]:
    """The frames before `second_us`, and those from then on."""

    def take(sides: list[_Side], time_us: int, digest: _Digest | None) -> None:
        if digest:
            sides[time_us >= second_us].take(digest)

    excerpt.skip(VM_HISTOGRAMS)
    return Fold([_Side(), _Side()], _digest, take).over(excerpt, scope)


def _configuration_changes(before: _Side, after: _Side) -> Iterator[Change]:
    for row_id in before.rows | after.rows:
        old, new = before.rows.get(row_id), after.rows.get(row_id)
        if old is None or new is None:
            vm = ("vms", getattr(old or new, "vm", ""))
            if row_id[0] in _FOLLOW_THE_VMS:
                continue
            if row_id[0] not in _OF_A_VM or (vm in before.rows and vm in after.rows):
                yield Change(*row_id, None, old is not None, new is not None)
            continue
        for name in _COMPARED[row_id[0]][2].split():
            if getattr(old, name) != getattr(new, name):
                yield Change(*row_id, name, getattr(old, name), getattr(new, name))


def _figure_changes(before: _Side, after: _Side) -> Iterator[Change]:
    for row_id in filter(after.rows.__contains__, before.rows):
        means = before.means[row_id].result(), after.means[row_id].result()
        for name, old, new in zip(_COMPARED[row_id[0]][1].split(), *means, strict=True):
            if old is not None and new is not None:
                floor = _FLOORS[TABLES[row_id[0]][name].unit]
                rank = abs(math.log((max(new, 0) + floor) / (max(old, 0) + floor)))
                if rank >= math.log(MIN_RATIO):
                    yield Change(*row_id, name, round(old, 4), round(new, 4), round(rank, 3))


def compare(first: Excerpt, second: Excerpt, scope: Scope) -> Changes:
    return _changes(_read_sides(first, scope)[0], _read_sides(second, scope)[0])


def compare_parts(excerpt: Excerpt, second_us: int, scope: Scope) -> Changes:
    """Compares the time before `second_us` with the rest, in one reading."""
    return _changes(*_read_sides(excerpt, scope, second_us))


def _changes(before: _Side, after: _Side) -> Changes:
    ranges = [before.describe_range(), after.describe_range()]
    setup = sorted(
        _configuration_changes(before, after),
        key=lambda change: list(_COMPARED).index(change.table),
    )
    figures = sorted(_figure_changes(before, after), key=lambda change: -(change.rank or 0))
    return Changes(ranges, setup, figures)


def diff_json(changes: Changes) -> str:
    lists = {"configuration": changes.setup, "figures": changes.figures}
    found = {name: [change._asdict() for change in each] for name, each in lists.items()}
    return json.dumps({"before": changes.ranges[0], "after": changes.ranges[1]} | found) + "\n"


def _formatted(change: Change) -> Change:
    if change.field is None:
        return change._replace(
            before="there" if change.before else None, after="there" if change.after else None
        )
    unit = TABLES[change.table][change.field].unit
    return change._replace(before=unit.show(change.before), after=unit.show(change.after))


def diff_text(changes: Changes) -> str:
    columns = [Field(name, name.upper(), units.TEXT, 0, "") for name in Change._fields[:5]]
    blocks = [
        f"Before: {units.TEXT.show(changes.ranges[0])}\nAfter:  {units.TEXT.show(changes.ranges[1])}"
    ]
    for title, rows in (
        ("Findings and configuration", changes.setup),
        ("Mean figures", changes.figures),
    ):
        rest = f"\nand {len(rows) - TOP_ROWS} more, with --format json" * (len(rows) > TOP_ROWS)
        table = aligned(columns, [_formatted(change) for change in rows[:TOP_ROWS]])
        blocks.append(f"{title}\n{table}{rest}" if rows else f"{title}: no change")
    return "\n\n".join(blocks) + "\n"
