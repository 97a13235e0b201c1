"""Which VM disks are slow, and how much time they lose. It knows nothing of causes.

A disk is compared with its own baseline, with its peers on the same store, and with what no
workload tolerates.
"""

import enum
import math
import statistics
from functools import cached_property
from typing import NamedTuple

from vmtop.diagnosis.baselines import (
    FLUSH,
    WATCHED_S,
    Requests,
    active_drives,
    requests_of,
    usual_ms,
)
from vmtop.model.diagnosis_state import Baselines, UsualLatency, UsualLoad
from vmtop.model.frame import Frame
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores.topology import DiskKey

FELT_SHARE = 0.1  # Of a guest's time.
# Each pair is a multiple of the usual latency, and the share of time that it must cost.
SLOW_RISES = ((3, 0.2), (4, FELT_SHARE), (8, 0.02))
STILL_SLOW_RISE, STILL_SLOW_SHARE = 2.5, 0.02  # This keeps a finding going, and begins none.
NO_RISE, SLOWED_RISE = 1.5, 2
CALM_SPREAD, SPREAD_WEIGHT = 0.1, 2  # A latency that often varies more must rise further.
INTOLERABLE_MS, SMALL_INTOLERABLE_MS, SMALL_BYTES = 100, 50, 128 << 10
SUSPECT_MS = 20  # Without a baseline, this is slow for a small request if a neighbour explains it.
# Through the host's page cache, a request is a copy until it misses, and a flush writes whatever
# has piled up. Neither has a usual latency.
CACHED_MS, CACHED_FLUSH_MS = 5, 1000
PEER_RISE, LEAST_PEERS, PEER_MS = 10, 2, 5
NEW_LOAD = 1.5  # A multiple of the usual load.
DEEP_QUEUE = 1.5  # Requests in flight. With one, a guest cannot wait behind itself.
# What one spinning disk delivers. A deep queue that gets this much waits for itself.
DELIVERED_IOS_PER_S, DELIVERED_BYTES_PER_S = 150, 10 << 20
NETWORK_IOS_PER_S = 500  # A server has several disks.
ON_SERVERS = "rbd", "nbd", "iscsi", "gluster", "nfs", "nfs4", "cephfs"
OWN_QUEUE_MS = 500  # No guest queues so many small requests that they wait longer.


class Level(enum.IntEnum):
    WELL = 0
    RAISED = 1
    STILL_SLOW = 2
    SLOW = 3


class Latency(NamedTuple):
    """The verdict on a disk, by its worst kind of request."""

    drive: DriveRow
    requests: Requests
    level: Level
    lost_share: float  # The time lost beyond the usual, which exceeds 1 with parallel requests.
    usual_ms: float | None
    rise: float | None  # Allows for larger requests than usual.
    is_watched: bool  # Whether vmtop saw the baseline, rather than only the lifetime counters.
    is_own_load: bool = False
    peers_ms: float | None = None
    is_suspect: bool = False

    @property
    def vm_key(self) -> str:
        return self.drive.key[0]


def load_rise(ios_per_s: float, bytes_per_s: float, usual: UsualLoad | None) -> float | None:
    if usual is None:
        return None
    return max(ios_per_s / max(usual.ios_per_s, 1), bytes_per_s / max(usual.bytes_per_s, 4096))


def delivers(ios_per_s: float | None, bytes_per_s: float | None) -> bool:
    return (ios_per_s or 0) >= DELIVERED_IOS_PER_S or (bytes_per_s or 0) >= DELIVERED_BYTES_PER_S


class Latencies:
    """The verdicts on the active disks of one frame."""

    def __init__(self, frame: Frame, baselines: Baselines) -> None:
        self.frame, self.baselines = frame, baselines
        self._drives = active_drives(frame)
        self._peers_ms: dict[tuple[str | None, str, int], float | None] = {}
        self.by_disk: dict[DiskKey, Latency] = {}
        for drive in self._drives:
            usual = baselines.latencies.get(drive.key, {})
            each_kind = (self._judge(drive, r, usual.get(r.kind)) for r in requests_of(drive))
            if worst := max(each_kind, key=lambda e: (e.level, e.lost_share), default=None):
                self.by_disk[drive.key] = worst

    def from_level(self, level: Level) -> list[Latency]:
        """Worst first."""
        found = [each for each in self.by_disk.values() if each.level >= level]
        return sorted(found, key=lambda each: (-each.level, -each.requests.wait_ms))

    def has_slowed(self, drive: DriveRow) -> bool:
        latency = self.by_disk.get(drive.key)
        return latency is not None and (latency.rise or 0) >= SLOWED_RISE

    def load_rise_of(self, drive: DriveRow) -> float | None:
        """After a pause, a disk catches up with its work, which is no new load."""
        usual, seconds = self.baselines.disk_loads.get(drive.key), self.frame.interval_s or 1
        share = seconds / (seconds + usual.paused_s) if usual else 1
        return load_rise((drive.ios_per_s or 0) * share, (drive.bytes_per_s or 0) * share, usual)

    def _judge(self, drive: DriveRow, now: Requests, usual: UsualLatency | None) -> Latency:
        is_cached = not drive.is_direct and not drive.is_from_host
        if usual and not usual.is_seeded and usual.watched_s < WATCHED_S:
            usual = None
        expected_ms = usual_ms(usual) * max(now.size_bytes / usual.size_bytes, 1) if usual else None
        floor_ms = (CACHED_FLUSH_MS if now.kind == FLUSH else CACHED_MS) * is_cached
        rise = now.wait_ms / max(expected_ms, floor_ms) if expected_ms else None
        lost = max(now.wait_ms - (expected_ms or 0), 0) * now.per_s / 1000
        is_watched = usual is not None and usual.watched_s >= WATCHED_S
        shown_ms = usual_ms(usual) if usual else None
        noise = math.exp(SPREAD_WEIGHT * max(min(usual.spread, 1) - CALM_SPREAD, 0)) if usual else 1
        found = Latency(
            drive, now, _level_of(rise and rise / noise, lost), lost, shown_ms, rise, is_watched
        )
        depth = now.wait_ms * now.per_s / 1000
        if found.level >= Level.STILL_SLOW and self._waits_for_itself(found, depth):
            found = found._replace(level=Level.RAISED, is_own_load=True)
        if found.level == Level.SLOW or now.wait_ms < max(PEER_MS, floor_ms):
            return found
        if depth > DEEP_QUEUE and self._gets_enough(drive, now):
            return found._replace(is_own_load=found.level < Level.STILL_SLOW)
        is_small = now.size_bytes <= SMALL_BYTES and now.kind != FLUSH
        if now.wait_ms >= (SMALL_INTOLERABLE_MS if is_small else INTOLERABLE_MS):
            is_felt = depth >= FELT_SHARE
            return found._replace(level=Level.SLOW, lost_share=depth) if is_felt else found
        # A VM with a baseline of its own that differs from its peers has another workload.
        peers_ms = None if is_watched or depth > DEEP_QUEUE else self._peers(drive, now)
        if peers_ms and now.wait_ms >= PEER_RISE * peers_ms and depth >= FELT_SHARE:
            return found._replace(level=Level.SLOW, lost_share=depth, peers_ms=peers_ms)
        if is_small and not is_watched and now.wait_ms >= SUSPECT_MS and depth >= FELT_SHARE:
            return found._replace(is_suspect=True)
        return found

    def _gets_enough(self, drive: DriveRow, now: Requests) -> bool:
        """Whether a deep queue gets as much as its store can be expected to deliver."""
        if delivers(0, drive.bytes_per_s):
            return True
        stores = self.frame.store_tables.under(drive.key)
        is_remote = any(store.kind in ON_SERVERS or store.rtt_ms for store in stores)
        least_per_s = NETWORK_IOS_PER_S if is_remote else DELIVERED_IOS_PER_S
        return (drive.ios_per_s or 0) >= least_per_s and now.wait_ms < OWN_QUEUE_MS

    def _waits_for_itself(self, found: Latency, depth: float) -> bool:
        """By Little's law, a load that would leave the disk idle half of the time at its usual
        latency builds no queue."""
        depth_if_well = depth / (found.rise or 1)
        is_new = (self.load_rise_of(found.drive) or 0) >= NEW_LOAD
        return is_new and depth > DEEP_QUEUE and depth_if_well >= 0.5

    @cached_property
    def _alike(self) -> dict[tuple[str | None, str, int], list[float]]:
        groups: dict[tuple[str | None, str, int], list[float]] = {}
        for drive in (drive for drive in self._drives if drive.is_direct and drive.store):
            for each in requests_of(drive):
                groups.setdefault(_likeness(drive, each), []).append(each.wait_ms)
        return groups

    def _peers(self, drive: DriveRow, now: Requests) -> float | None:
        """The median latency of such requests to the same store."""
        if (key := _likeness(drive, now)) not in self._peers_ms:
            waits_ms = self._alike.get(key, [])
            enough = len(waits_ms) > LEAST_PEERS
            self._peers_ms[key] = statistics.median(waits_ms) if enough else None
        return self._peers_ms[key]


def _likeness(drive: DriveRow, requests: Requests) -> tuple[str | None, str, int]:
    """The store, the kind, and the size to within a factor of four."""
    return drive.store, requests.kind, round(requests.size_bytes).bit_length() // 2


def _level_of(rise: float | None, lost_share: float) -> Level:
    if rise is None or rise < NO_RISE:
        return Level.WELL
    if any(rise >= least and lost_share >= share for least, share in SLOW_RISES):
        return Level.SLOW
    is_slow = rise >= STILL_SLOW_RISE and lost_share >= STILL_SLOW_SHARE
    return Level.STILL_SLOW if is_slow else Level.RAISED
