"""Reads a recording once, and collects the data of a report, bucketed into time columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from vmtop.diagnosis.caveats import caveats_of
from vmtop.diagnosis.findings import FINDING, FINDING_ENDED
from vmtop.errors import VmtopError
from vmtop.export.damage import damage
from vmtop.export.episodes import Episode, Episodes
from vmtop.export.notes import notes
from vmtop.export.review import Review
from vmtop.fields.profile import describe
from vmtop.fields.stores import STORES
from vmtop.fields.tables import TABLES
from vmtop.formatting import format_duration
from vmtop.model.frame import Frame
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY
from vmtop.playback.fold import Fold, Scope
from vmtop.playback.replay import Excerpt
from vmtop.recording.index import Index, TimedMark
from vmtop.recording.reader import VM_HISTOGRAMS_BUT_DEVICE
from vmtop.sample.labels import key_of
from vmtop.sample.profile import PROFILE

MAX_COLUMNS = 300
MAX_PROFILES, MAX_EVENTS = 3, 200
MAX_LINES = 6
BAND_BUCKETS = 4
STORE_TROUBLE_TITLES = ("Seen", "Store", "Kind", "Health", "Detail")
CHARTED = {
    "system": ("cpu_pct", "cpu_pressure_pct", "io_pressure_pct"),
    "vms": ("await_ms", "ios_per_s", "cpu_pct", "steal_pct", "exits_per_s", "net_bytes_per_s"),
    "disks": ("await_ms", "util_pct", "ios_per_s"),
    "stores": ("await_ms", "ios_per_s", "bytes_per_s", "rtt_ms"),
}

Figures = tuple[float | None, ...]
Series = dict[int, float]  # The highest value in each column.
Heatmap = Counter[tuple[int, int]]  # By column and band.


@dataclass
class ReportData:
    first_us: int
    last_us: int
    last: Frame
    columns: int
    review: Review
    # By table, row and column: the highest value of each charted field.
    peaks: dict[str, dict[str, dict[int, Figures]]] = field(
        default_factory=lambda: {table: {} for table in CHARTED}
    )
    heatmaps: defaultdict[str, Heatmap] = field(default_factory=lambda: defaultdict(Counter))
    profiles: dict[int, tuple[str, Frame]] = field(default_factory=dict)
    timed_marks: list[TimedMark] = field(default_factory=list)
    # By store and health: when it was first and last seen so, and its last row.
    unhealthy: dict[tuple[str, str], tuple[int, int, StoreRow]] = field(default_factory=dict)

    @cached_property
    def series(self) -> dict[tuple[str, str], dict[str, Series]]:
        """By table and field, and then by row. Read it only after the last `take`."""
        found: dict[tuple[str, str], dict[str, Series]] = {}
        for table, names in CHARTED.items():
            for place, name in enumerate(names):
                each_row = (
                    (row, {c: v for c, peaks in columns.items() if (v := peaks[place]) is not None})
                    for row, columns in self.peaks[table].items()
                )
                found[table, name] = {row: series for row, series in each_row if series}
        return found

    @property
    def episodes(self) -> Episodes:
        return self.review.episodes

    def conclusion(self) -> str:
        """The summary sentence of a report that has no findings."""
        if doubts := self.review.verdict().doubts:
            return f"Cannot tell whether there was trouble: {doubts[0].detail}."
        caveats = caveats_of(self.last, TABLES)
        return f"No trouble was found; {caveats}." if caveats else "No trouble was found."

    def notes(self) -> Iterator[str]:
        return notes(self.review.verdict(), self.last)

    def share_at(self, time_us: int) -> float:
        return min(max((time_us - self.first_us) / max(self.last_us - self.first_us, 1), 0), 1)

    def format_time(self, time_us: int) -> str:
        days = self.last_us - self.first_us > 12 * 3600 * 10**6
        return f"{self.last.local_time(time_us):{'%m-%d ' * days}%H:%M:%S}"

    def when(self, episode: Episode) -> str:
        length = format_duration((episode.seen_us - episode.began_us) / 1e6)
        end = self.format_time(episode.seen_us) if episode.ended else "the end"
        return f"{self.format_time(episode.began_us)} to {end}, {length}"

    @property
    def extent(self) -> str:
        first, last = (self.last.local_time(time_us) for time_us in (self.first_us, self.last_us))
        return f"{first:%Y-%m-%d %H:%M:%S} to {last:{'%Y-%m-%d ' * (last.date() != first.date())}%H:%M:%S} {self.last.sample.zone}"

    def top_names(self, weights: dict[str, float], count: int = MAX_LINES) -> list[str]:
        """The names to show: victims and culprits first, then by descending weight."""
        rows = [episode.row for episode in self.episodes.worst_first()]
        parties = (name for row in rows for name in (row.victim, row.culprit))
        named = [name for name in parties if key_of(name) and name in weights]
        heaviest = sorted(filter(weights.get, weights), key=lambda name: -weights[name])
        return [name for name in dict.fromkeys(named + heaviest) if name][:count]

    def store_troubles(self) -> list[tuple[str, ...]]:
        """Rows under `STORE_TROUBLE_TITLES`."""
        return [
            (
                f"{self.format_time(first_us)} to {self.format_time(last_us)}",
                *(STORES[name].show(store) for name in ("name", "kind", "health", "detail")),
            )
            for first_us, last_us, store in list(self.unhealthy.values())[:MAX_EVENTS]
        ]

    def take(self, time_us: int, frame: Frame) -> None:
        self.last, column = frame, round(self.share_at(time_us) * (self.columns - 1))
        for table, names in CHARTED.items():
            rows, by_name = getattr(frame, table), self.peaks[table]
            for row, figures in zip(rows, map(attrgetter(*names), rows), strict=True):
                columns = by_name.setdefault(getattr(row, "name", "host"), {})
                if (known := columns.setdefault(column, figures)) != figures:
                    columns[column] = tuple(map(_higher, known, figures))
        for store in frame.stores:
            if store.health and store.health != HEALTHY:
                first_us, *_ = self.unhealthy.get((store.key, store.health), (time_us,))
                self.unhealthy[store.key, store.health] = first_us, time_us, store
        for measured in frame.device_distributions.values():
            if found := measured.distribution:
                heatmap = self.heatmaps[measured.name]
                for bucket, count in zip(found.buckets, found.counts, strict=True):
                    cell = column, bucket // BAND_BUCKETS
                    heatmap[cell] = heatmap.get(cell, 0) + round(count)
        profile = frame.sample.reading(PROFILE).data
        if profile and profile.ended_ns not in self.profiles and len(self.profiles) < MAX_PROFILES:
            self.profiles[profile.ended_ns] = (
                f"{describe(profile)}, at {self.format_time(time_us)}",
                frame,
            )


def _higher(one: float | None, other: float | None) -> float | None:
    return other if one is None or (other is not None and other > one) else one


@dataclass
class _Gathered:
    end_us: int
    review: Review = field(default_factory=Review)
    data: ReportData | None = None  # From the first frame with rates on.

    def take(self, time_us: int, frame: Frame) -> None:
        self.review.take(time_us, frame)
        if frame.interval_s is None:
            return
        if self.data is None:
            last_us = max(self.end_us, time_us)
            samples = round((last_us - time_us) / 1e6 / frame.sample.interval_s) + 1
            self.data = ReportData(time_us, last_us, frame, min(samples, MAX_COLUMNS), self.review)
        self.data.take(time_us, frame)


def _with_distributions(frame: Frame) -> Frame:
    _ = frame.device_distributions  # They are derived now, while other processes can work too.
    return frame


def gather(excerpt: Excerpt, scope: Scope) -> ReportData:
    excerpt.skip(VM_HISTOGRAMS_BUT_DEVICE)
    end_us = next((stamp.time_us for stamp in excerpt.recording.backwards(excerpt.end_us)), 0)
    data = Fold(_Gathered(end_us), _with_distributions, _Gathered.take).over(excerpt, scope).data
    if data is None:
        raise VmtopError("that range holds no full interval")
    for doubt in damage(excerpt, data.review.first_us, data.review.last_us):
        data.review.doubt(doubt)
    index = Index(excerpt.recording)
    while not index.complete:
        index.scan()
    timed_marks = [
        timed
        for timed in index.between(excerpt.begin_us, data.last_us + 10**6)
        if timed.rank >= 0
        and timed.mark.kind not in (FINDING, FINDING_ENDED)
        and data.last.shows_vm(timed.mark.vm)
    ]
    data.timed_marks = sorted(
        sorted(timed_marks, key=lambda timed: -timed.rank)[:MAX_EVENTS],
        key=lambda timed: timed.time_us,
    )
    return data
