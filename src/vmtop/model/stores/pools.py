"""ZFS pools, thin pools, md arrays and multipath devices."""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vmtop.formatting import name_some
from vmtop.model.counters import at_most, per
from vmtop.model.spans import Spans
from vmtop.model.storage.zfs_stack import disks_of
from vmtop.model.stores import pool_health
from vmtop.model.stores.local import Devices
from vmtop.model.stores.store import DEGRADED, HEALTHY, REBUILDING, STALLED, Member, Store
from vmtop.model.unchecked import Unchecked
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.pools import (
    DM,
    MD,
    UNKNOWN_POOL,
    ZFS,
    Array,
    Leg,
    Multipath,
    Sync,
    ThinPool,
    ThinStatus,
    ZfsPool,
)

# A pool that has not finished a sync for this long is not taken as working on its word alone.
DOUBTFUL_SYNC_S = 30
_WORKING = (HEALTHY, DEGRADED, REBUILDING, None)
_NO_STATUS = ThinStatus("")


def find_pools(spans: Spans, devices: Devices) -> list[Store]:
    stores = []
    if zfs := spans.latest(ZFS):
        stores += [_zfs_pool(devices, name, pool) for name, pool in zfs.pools.items()]
    if dm := spans.latest(DM):
        stores += [_thin_pool(devices, *each, dm.problem) for each in dm.thin_pools.items()]
        stores += [_multipath(devices, *each, dm.problem) for each in dm.multipaths.items()]
        stores += [_array(devices, "lvm-raid", *each, dm.problem) for each in dm.arrays.items()]
    if md := spans.latest(MD):
        stores += [_array(devices, "md", *each, "") for each in md.arrays.items()]
    return [_with_suspension(spans, s, set(dm.suspended)) for s in stores] if dm else stores


def _with_suspension(spans: Spans, store: Store, suspended: set[str]) -> Store:
    """diskstats does not count the requests that wait in a suspended device."""
    if not suspended or store.health not in _WORKING:
        return store
    own = store.devices[:1] if store.kind != "zfs" else ()
    if name := next((name for name in (*own, *store.disks) if name in suspended), None):
        return replace(store, health=STALLED, detail=f"{_label(spans, name)} is suspended")
    return store


def _label(spans: Spans, name: str) -> str:
    disk = disks.devices.get(name) if (disks := spans.latest(DISKSTATS)) else None
    return (disk and disk.layout.label) or name


def find_unchecked(spans: Spans) -> Iterator[Unchecked]:
    """The dm devices whose state vmtop cannot tell, or whose waiting requests it cannot see."""
    if (dm := spans.latest(DM)) is None:
        return
    by_kind: dict[str, list[str]] = {}
    for name, kind in dm.unknown.items():
        by_kind.setdefault(kind, []).append(_label(spans, name))
    for kind, names in sorted(by_kind.items()):
        why = f"{name_some(names)}: vmtop does not know the state of a {kind} target"
        yield Unchecked(DM.name, f"dm target {kind}", why)
    if dm.suspended:
        names = [_label(spans, name) for name in dm.suspended]
        why = f"{name_some(names)}: requests to a suspended device wait, and are not counted"
        yield Unchecked(DM.name, "suspended dm devices", why)


def _zfs_pool(devices: Devices, name: str, pool: ZfsPool) -> Store:
    health, detail = pool_health.zfs_health(pool)
    disks = disks_of(pool)
    store = Store(
        f"zfs:{name}",
        "zfs",
        "unknown pool" if name == UNKNOWN_POOL else name,
        devices=(*pool.zvols, *pool.loops),
        volumes=pool.volumes,
        disks=disks,
        members=_members(pool.vdevs),
        health=health,
        detail=detail,
        size_bytes=pool.size_bytes,
        used_pct=per(pool.allocated_bytes, pool.size_bytes, 100),
        layout=pool.layout,
        full_pct=pool_health.zfs_full_pct(pool),
    )
    # A disk that holds a file vdev, or that is only known to be the host's one, has other users.
    shared = pool.files_on or pool.vdevs_from == "only-disk"
    store = _with_io(devices, _with_sync(store, pool.scan), () if shared else disks, disks)
    if pool.syncing_s and store.health in _WORKING:
        slow = pool_health.slow_sync(pool)
        if store.ios_per_s == 0:
            return replace(store, health=STALLED, detail=f"{slow}, and its disks complete nothing")
        if store.ios_per_s is None and pool.syncing_s >= DOUBTFUL_SYNC_S and health == HEALTHY:
            return replace(store, health=None, detail=slow)
    return store


def _thin_pool(devices: Devices, device: str, pool: ThinPool, problem: str) -> Store:
    health, detail = pool_health.thin_health(pool, problem)
    status, disks = pool.status or _NO_STATUS, _devices(pool.legs)
    store = Store(
        f"thin:{pool.name}",
        "thin",
        pool.name,
        devices=(device, *pool.volumes),
        disks=disks,
        members=_members(pool.legs),
        health=health,
        detail=detail,
        size_bytes=pool.size_bytes,
        used_pct=per(status.data_used, status.data_total, 100),
        metadata_used_pct=per(status.metadata_used, status.metadata_total, 100),
    )
    return _with_io(devices, store, (device,), disks)


def _multipath(devices: Devices, device: str, multipath: Multipath, problem: str) -> Store:
    # Other paths may work while one hangs, so none is needed.
    return _with_io(devices, _multipath_state(device, multipath, problem), (device,), ())


@functools.lru_cache(maxsize=4096)  # A host may have one for each VM.
def _multipath_state(device: str, multipath: Multipath, problem: str) -> Store:
    health, detail = pool_health.multipath_health(multipath, problem)
    return Store(
        f"multipath:{multipath.name}",
        "multipath",
        multipath.name,
        devices=(device,),
        disks=_devices(multipath.paths),
        members=_members(multipath.paths),
        health=health,
        detail=detail,
        size_bytes=multipath.size_bytes,
    )


def _array(devices: Devices, kind: str, device: str, array: Array, problem: str) -> Store:
    health, detail = pool_health.array_health(array, problem)
    in_use = [leg for leg in array.legs if leg.state not in ("spare", "faulty")]
    store = Store(
        f"{kind}:{array.name or device}",
        kind,
        array.name or device,
        devices=(device,),
        disks=_devices(in_use),
        members=_members(array.legs),
        health=health,
        detail=detail,
        size_bytes=array.size_bytes,
        layout=array.level,
    )
    return _with_io(devices, _with_sync(store, array.sync), (device,), store.disks)


def _devices(legs: Sequence[Leg]) -> tuple[str, ...]:
    return tuple(leg.device for leg in legs if leg.device)


def _members(legs: Sequence[Leg]) -> tuple[Member, ...]:
    return tuple(
        Member(leg.role, pool_health.leg_name(leg), _state(leg), pool_health.works(leg), leg.device)
        for leg in legs
    )


def _state(leg: Leg) -> str | None:
    if leg.state and leg.errors:
        return f"{leg.state}, {'failures' if leg.role == 'path' else 'errors'}: {leg.errors}"
    return leg.state


def _with_sync(store: Store, sync: Sync | None) -> Store:
    if sync is None:
        return store
    return replace(
        store,
        activity=f"{sync.action} (waiting)" if sync.waits else sync.action,
        rebuilt_pct=at_most(100, per(sync.done, sync.total, 100)),
        rebuild_bytes_per_s=sync.bytes_per_s,
    )


def _with_io(
    devices: Devices, store: Store, counted: Sequence[str], needed: Sequence[str]
) -> Store:
    """Adds the I/O of the `counted` devices. The store stalls if they or the `needed` ones do."""
    store = devices.with_io(store, counted)
    stalls = map(devices.stall, (*devices.under_partitions(needed), *needed, *counted))
    if store.health in _WORKING and (detail := next(filter(None, stalls), None)):
        return replace(store, health=STALLED, detail=detail)
    return store
