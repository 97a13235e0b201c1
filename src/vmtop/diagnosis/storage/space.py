"""Rules for filesystems and pools that fill up."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import stores as advice
from vmtop.diagnosis.storage.health import POOLS, users_of
from vmtop.diagnosis.storage.latency import NEW_LOAD
from vmtop.diagnosis.storage.stores import describe
from vmtop.diagnosis.wording import pct, quote, size
from vmtop.formatting import format_duration
from vmtop.model.diagnosis_state import Fill
from vmtop.model.events import INFO
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.volumes import VolumeRow
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import FULL

FULL_PCT = 2
FILLING_PCT, FILLING_S = 20, 900  # With more free space, a burst of writes means little.
SOON_S, IMMINENT_S = 300, 60  # Reported whatever the free space; and critical.
# A pool that runs out stops all of its VMs, and takes longer to extend than files take to delete.
POOL_LOW_PCT, POOL_FULL_PCT = 10, 5


def filling(frame: Frame, fills: Mapping[str, Fill]) -> Iterator[Symptom]:
    in_pools = set[str]()
    for store in (store for store in frame.stores if store.kind in POOLS and store.vm_keys):
        for symptom in _filling_pool(frame, store, fills.get(store.key, Fill(0, 0))):
            in_pools.update(symptom.victim_keys if symptom.severity != INFO else ())
            yield symptom
    for volume in frame.volumes:
        if volume.free_bytes is None or volume.free_pct is None:
            continue
        left_s = _left_s(volume.free_pct, volume.free_bytes, volume.filling_bytes_per_s)
        if _left_s(volume.free_pct, volume.free_pct, fills[volume.key].pct_per_s) is None:
            left_s = None  # A burst, so far.
        if left_s is not None or volume.free_pct <= FULL_PCT:
            for symptom in _filling_volume(frame, volume, left_s):
                if volume.filesystem != "zfs" or not in_pools.issuperset(symptom.victim_keys):
                    yield symptom


def _left_s(free_pct: float, free: float, per_s: float | None) -> float | None:
    """The time until it is full, if that is soon."""
    left_s = free / per_s if per_s and per_s > 0 else math.inf
    return left_s if left_s <= (FILLING_S if free_pct <= FILLING_PCT else SOON_S) else None


def _when(left_s: float | None) -> str:
    return "is almost full" if left_s is None else f"will be full in {format_duration(left_s)}"


class _Part(NamedTuple):
    """A pool's data or its metadata."""

    is_metadata: bool
    used_pct: float
    free_pct: float  # Until it counts as full.
    pct_per_s: float

    @property
    def left_s(self) -> float | None:
        return _left_s(self.free_pct, self.free_pct, self.pct_per_s)


def _parts(frame: Frame, store: StoreRow, fill: Fill) -> Iterator[_Part]:
    if (used_pct := store.used_pct) is not None:
        full_pct = frame.store_tables.stores[store.key].full_pct
        yield _Part(False, used_pct, max(full_pct - used_pct, 0), fill.pct_per_s)
    if (used_pct := store.metadata_used_pct) is not None:
        yield _Part(True, used_pct, 100 - used_pct, fill.metadata_pct_per_s)


def _filling_pool(frame: Frame, store: StoreRow, fill: Fill) -> Iterator[Symptom]:
    """The symptom of its data or of its metadata, whichever is worse."""
    parts = _parts(frame, store, fill)
    low = [part for part in parts if part.left_s is not None or part.free_pct <= POOL_LOW_PCT]
    if not low or store.health == FULL or not (victims := users_of(frame, [store])):
        return
    part = min(low, key=lambda each: (each.left_s is None, each.left_s, each.free_pct))
    left_s, name = part.left_s, "The metadata of " * part.is_metadata + store.name
    is_near = left_s is not None or part.free_pct <= POOL_FULL_PCT
    is_imminent = left_s is not None and left_s <= IMMINENT_S
    bytes_per_s = 0 if part.is_metadata else part.pct_per_s * (store.size_bytes or 0) / 100
    writer = _writer(frame, store, bytes_per_s) if left_s and bytes_per_s else None
    who = f" {writer} writes most of it." if writer else ""
    at_risk = next((each for each in victims if each != writer), victims[0])
    yield Symptom(
        kind="disk-filling",
        cause=f"space {store.key}",
        severity=wording.severity(is_imminent) if is_near else INFO,
        harm=0.2,
        victims=tuple(dict.fromkeys((at_risk, *victims))),
        culprit=writer,
        summary=f"{name} {_when(left_s)}, at {pct(part.used_pct)}. Then {at_risk} will stall or fail.{who}",
        evidence=(
            f"{pct(store.used_pct)} of {size(store.size_bytes)} of data is used"
            + (f", and it fills at {size(bytes_per_s)}/s" if bytes_per_s > 0 else ""),
            describe(store),
        ),
    ).advised(advice.make_room(store, part.is_metadata))


def _writer(frame: Frame, store: StoreRow, bytes_per_s: float) -> str | None:
    """Overwriting takes no space, so a VM is named only if nobody else could explain the growth,
    and if its writing is new or about as fast."""
    disks = set(frame.store_tables.topology.users[store.key].disks)
    large = [
        drive
        for drive in frame.vm_disks
        if drive.key in disks and (drive.write_bytes_per_s or 0) >= bytes_per_s / 2
    ]
    volumes = set(frame.store_tables.stores[store.key].devices)
    by_host = (d.write_bytes_per_s or 0 for d in frame.disks if d.name in volumes and not d.vm_keys)
    if len({drive.vm for drive in large}) != 1 or sum(by_host) >= bytes_per_s / 2:
        return None
    drive = max(large, key=lambda each: each.write_bytes_per_s or 0)
    usual = frame.state_before.baselines.disk_loads.get(drive.key)
    is_new = usual is not None and (drive.bytes_per_s or 0) >= NEW_LOAD * usual.bytes_per_s
    return drive.vm if is_new or (drive.write_bytes_per_s or 0) <= 2 * bytes_per_s else None


def _filling_volume(frame: Frame, volume: VolumeRow, left_s: float | None) -> Iterator[Symptom]:
    """The symptom of a filling volume, if it has thin images. A fully allocated image is safe."""
    written = {drive.key: drive.write_bytes_per_s or 0 for drive in frame.vm_disks}
    thin = [
        row
        for row in frame.vm_storage
        if row.volume == volume.key and not row.read_only
        if row.allocated_bytes is None or row.allocated_bytes < (row.size_bytes or math.inf)
    ]
    if not thin:
        return
    thin.sort(key=lambda row: -written.get(row.key, 0))
    victims = tuple(dict.fromkeys(row.vm for row in thin))
    fills = (
        left_s is not None and written.get(thin[0].key, 0) >= (volume.filling_bytes_per_s or 0) / 2
    )
    who = f" {victims[0]} writes most of it." if fills else ""
    yield Symptom(
        kind="disk-filling",
        cause=f"volume {volume.key}",
        severity=wording.severity(left_s is not None and left_s <= IMMINENT_S),
        harm=0.2,
        victims=victims,
        culprit=victims[0] if fills else None,
        summary=f"{volume.mount} {_when(left_s)}, with {size(volume.free_bytes)} free. Then {victims[0]} will pause or fail.{who}",
        evidence=(
            f"{pct(volume.free_pct)} of {size(volume.size_bytes)} is free, and it fills at {size(volume.filling_bytes_per_s)}/s",
            *(
                f"{r.vm} {r.name} takes {size(r.allocated_bytes)} of {size(r.size_bytes)}"
                for r in thin[:3]
            ),
        ),
        advice="Make room before the thin images need it.",
        command=largest_in(volume.mount),
    )


def largest_in(mount: str | None) -> str:
    return f"du -xh -d 1 -- {quote(mount or '/')} | sort -h"
