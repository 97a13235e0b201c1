"""Several hosts at one shared position: live, or a time in their recordings."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from vmtop.diagnosis.caveats import caveats_of
from vmtop.diagnosis.mutes import is_muted
from vmtop.diagnosis.net.stale_fdb import GRACE_US, FdbCheck
from vmtop.model.events import SEVERITIES
from vmtop.model.findings import FindingRow
from vmtop.model.fleet import (
    CONNECTING,
    DOWN,
    FleetVmRow,
    MemberRow,
    derive_fleet_vms,
    member_row,
    rank,
)
from vmtop.model.frame import Frame
from vmtop.model.verdict import OK
from vmtop.playback.feed import Feed
from vmtop.playback.live import SILENCE_S
from vmtop.playback.position import Position

MAX_STEPS = 12  # Further ahead, a seek is faster.
CHECK_EVERY_US = 500_000


class Survey(NamedTuple):
    """The state of all hosts at one time."""

    time_us: int
    frames: dict[str, Frame]  # By host, for the hosts that are up.
    hosts: list[MemberRow]
    vms: list[FleetVmRow]
    stale: dict[str, FindingRow]


def with_stale(findings: list[FindingRow], stale: FindingRow | None) -> list[FindingRow]:
    own = [row for row in findings if row.kind != "fdb-stale"]
    if stale is None or is_muted(stale):
        return own
    return sorted([*own, stale], key=lambda row: SEVERITIES.index(row.severity))


def _member(name: str, position: Position, findings: list[FindingRow]) -> MemberRow:
    verdict = position.verdict._replace(has_findings=any(row.is_trouble for row in findings))
    caveats = caveats_of(position.frame) if verdict.status == OK else ""
    return member_row(name, position.frame, findings, verdict, caveats)


class StaleEntries:
    """Adds `fdb-stale` to the findings of frames that arrive interleaved from several hosts."""

    def __init__(self) -> None:
        self._check, self._checked_us = FdbCheck(), 0
        self._latest: dict[str, tuple[int, Frame]] = {}  # With its expiry time.
        self._found: dict[str, FindingRow] = {}

    def add(self, time_us: int, host: str, frame: Frame) -> None:
        if frame.interval_s is None:
            return
        self._latest[host] = time_us + round((frame.sample.interval_s + SILENCE_S) * 1e6), frame
        if abs(time_us - self._checked_us) >= CHECK_EVERY_US:
            frames = {n: f for n, (until_us, f) in self._latest.items() if time_us <= until_us}
            self._found = self._check.findings(frames, derive_fleet_vms(frames), time_us)
            self._checked_us = time_us
        frame.findings = with_stale(frame.findings, self._found.get(host))


class Fleet:
    """The feeds of several hosts, whose clocks are assumed to agree."""

    def __init__(self, feeds: Mapping[str, Feed]) -> None:
        self.feeds = feeds
        self.is_live = any(feed.live for feed in feeds.values())
        self.playing, self.speed = True, 1.0
        self.time_us: int | None = None  # None while live.
        self._check, self._played_s = FdbCheck(), time.monotonic()
        if not self.is_live:
            self.seek(self.first_us)

    @property
    def first_us(self) -> int:
        return min((f.first_us for f in self.feeds.values() if f.recording.segments), default=0)

    @property
    def end_us(self) -> int:
        return max(feed.end_us for feed in self.feeds.values())

    @property
    def interval_s(self) -> float:
        positions = filter(None, (feed.position for feed in self.feeds.values()))
        return min((position.frame.sample.interval_s for position in positions), default=1.0)

    def go_to_now(self) -> None:
        self.playing = True
        if not self.is_live:
            self.seek(self.end_us)
            return
        self.time_us = None
        for feed in self.feeds.values():
            feed.go_to_now()

    def seek(self, time_us: int) -> None:
        """Visits an earlier time first, to learn how long a stale fdb entry had existed."""
        time_us = max(self.first_us, min(time_us, self.end_us))
        if self.time_us is None or not 0 <= time_us - self.time_us <= GRACE_US:
            self._check = FdbCheck()
            self._move(time_us - GRACE_US)
            self.survey()
        self._move(time_us)

    def _move(self, time_us: int) -> None:
        self.time_us, self._played_s = time_us, time.monotonic()
        for feed in self.feeds.values():
            if feed.recording.segments:
                feed.move_to(time_us, MAX_STEPS)

    def play(self) -> None:
        if self.playing and self.time_us is not None:
            ahead_us = round((time.monotonic() - self._played_s) * self.speed * 1e6)
            if self.is_live and self.time_us + ahead_us >= self.end_us:
                self.go_to_now()
            else:
                self._move(min(self.time_us + ahead_us, self.end_us))
        self._played_s = time.monotonic()

    def _unavailable_row(self, name: str, feed: Feed) -> MemberRow | None:
        position, live = feed.position, feed.live
        if self.time_us is None and live:
            why = live.trouble or live.alarm.partition(". These")[0]
            if why or position is None:
                return MemberRow(name, name, DOWN if why else CONNECTING, why or None)
        elif position is None or not (
            0
            <= (self.time_us or 0) - position.time_us
            <= (position.frame.sample.interval_s + SILENCE_S) * 1e6
        ):
            return MemberRow(name, name, DOWN, "No sample was recorded at this time.")
        return None

    def survey(self) -> Survey:
        absent, positions = [], {}
        for name, feed in self.feeds.items():
            if row := self._unavailable_row(name, feed):
                absent.append(row)
            elif position := feed.position:
                positions[name] = position
        frames = {name: position.frame for name, position in positions.items()}
        time_us, vms = self.time_us or time.time_ns() // 1000, derive_fleet_vms(frames)
        stale = self._check.findings(frames, vms, time_us)
        victims = self._check.victims
        for vm in vms if victims else ():
            vm.finding = vm.finding or ("fdb-stale" if (vm.host, vm.vm_key) in victims else None)
        present = (
            _member(name, position, with_stale(position.frame.findings, stale.get(name)))
            for name, position in positions.items()
        )
        order = {name: place for place, name in enumerate(self.feeds)}
        hosts = sorted((*present, *absent), key=lambda row: (rank(row), order[row.name]))
        return Survey(time_us, frames, hosts, vms, stale)
