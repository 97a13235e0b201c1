"""The health of each kind of pool, and its reason, from what the kernel reports."""

import re
from collections.abc import Iterable

from vmtop.formatting import format_duration, name_some
from vmtop.model.counters import per
from vmtop.model.stores.store import (
    DEGRADED,
    FAILED,
    FULL,
    HEALTHY,
    READ_ONLY,
    REBUILDING,
    STALLED,
)
from vmtop.sample.pools import Array, Leg, Multipath, ThinPool, ZfsPool

Health = tuple[str | None, str | None]

_WORKS = ("ONLINE", "AVAIL", "DEGRADED", "in_sync", "spare", "journal", "active", "standby")
_CHECKS = ("check", "repair", "scrub")  # These passes restore no redundancy.
# ZFS refuses writes when a pool is down to its slop space: 1/32 of it, within these limits.
_MIN_SLOP_BYTES, _MAX_SLOP_BYTES = 128 << 20, 128 << 30
_SLOP_MARGIN = 1.1


def works(leg: Leg) -> bool | None:
    return None if leg.state is None else leg.state in _WORKS


def leg_name(leg: Leg) -> str:
    return leg.name or leg.device or "missing"


def _troubles(legs: Iterable[Leg]) -> str:
    lost = (leg for leg in legs if works(leg) is False or leg.state == "DEGRADED")
    return name_some([f"{leg.device or leg_name(leg)} is {leg.state}" for leg in lost])


def _joined(*parts: str | None) -> str | None:
    return "; ".join(filter(None, parts)) or None


def zfs_health(pool: ZfsPool) -> Health:
    if pool.state == "SUSPENDED":
        return STALLED, "the pool is SUSPENDED, because too many of its disks have failed"
    if pool.state in ("FAULTED", "UNAVAIL", "REMOVED", "OFFLINE", "SPLIT"):
        return FAILED, f"the pool is {pool.state}"
    if pool.state not in ("ONLINE", "DEGRADED"):
        return None, pool.problem or f"the pool is {pool.state}"
    troubles = _troubles(pool.vdevs)
    damage = f"data errors: {pool.data_errors}" if pool.data_errors else None
    if (per(pool.allocated_bytes, pool.size_bytes, 100) or 0) > zfs_full_pct(pool):
        return FULL, _joined("only ZFS's own reserve is free", troubles, damage)
    if pool.scan and pool.scan.action not in _CHECKS:
        return REBUILDING, _joined("a disk is being resilvered", troubles, damage)
    if pool.state == "DEGRADED" or damage:
        return DEGRADED, _joined(troubles, damage) or "the pool is DEGRADED"
    # The loss of a cache device or a spare leaves a pool ONLINE.
    return HEALTHY, _joined(troubles, slow_sync(pool))


def slow_sync(pool: ZfsPool) -> str | None:
    if pool.syncing_s is None:
        return None
    return f"a transaction group has been syncing for {format_duration(pool.syncing_s)}"


def zfs_full_pct(pool: ZfsPool) -> float:
    """The fullness at which the pool is down to its slop space."""
    if not pool.usable_bytes:
        return 100
    least_bytes = min(pool.usable_bytes / 2, _MIN_SLOP_BYTES)
    slop_bytes = max(min(pool.usable_bytes / 32, _MAX_SLOP_BYTES), least_bytes)
    return 100 * (1 - slop_bytes * _SLOP_MARGIN / pool.usable_bytes)


def thin_health(pool: ThinPool, problem: str) -> Health:
    if pool.hangs:
        return STALLED, "it does not answer, as when a commit of its metadata waits for a disk"
    if (status := pool.status) is None:
        return None, problem or "its status is not known yet"
    check = "its metadata needs a check" if status.needs_check else None
    if status.mode == "fail":
        return FAILED, "the pool has failed, and all I/O to it fails"
    if status.mode == "ro":
        # The kernel keeps a reserve, which the status counts as used.
        is_full = status.metadata_used == status.metadata_total
        why = "its metadata is full" if is_full else "its metadata is read-only"
        return READ_ONLY, _joined(f"{why}, so writes to new blocks fail", check)
    if status.mode == "out_of_data_space" or status.data_used == status.data_total:
        effect = "wait" if status.queues else "fail"
        return FULL, _joined(f"out of data space; writes to new blocks {effect}", check)
    return (DEGRADED, check) if check else (HEALTHY, None)


def multipath_health(device: Multipath, problem: str) -> Health:
    states, troubles = [works(path) for path in device.paths], _troubles(device.paths)
    if True not in states and None not in states:
        if device.queues:
            return STALLED, _joined("no path works, and requests wait for one", troubles)
        effect = "" if device.queues is None else ", and requests fail"
        return FAILED, _joined(f"no path works{effect}", troubles)
    if lost := states.count(False):
        return DEGRADED, _joined(f"{lost} of {len(states)} paths down", troubles)
    return (None, problem or "its status is not known") if None in states else (HEALTHY, None)


def array_health(array: Array, problem: str) -> Health:
    troubles = _troubles(array.legs)
    if array.state == "suspended":
        return STALLED, "the array is suspended"
    if array.state in ("inactive", "broken"):
        return FAILED, _joined(f"the array is {array.state}", troubles)
    missing = array.missing or 0
    lack = f"{missing} of {array.slots or 'its'} members not in sync" if missing else None
    if _has_lost_data(array):
        return FAILED, _joined(lack, troubles)
    if array.state == "readonly":
        return READ_ONLY, _joined("the array is read-only", lack, troubles)
    sync = array.sync
    if sync and (sync.action == "recovery" if missing else sync.action not in _CHECKS):
        progress = "waits" if sync.waits else "is under way"
        return REBUILDING, _joined(lack or f"a {sync.action} {progress}", troubles)
    if missing:
        return DEGRADED, _joined(lack, troubles)
    if array.missing is None and not (array.state and array.level in ("raid0", "linear")):
        return None, problem or "the kernel does not show the state of its members"
    return HEALTHY, troubles or None  # A spare may have replaced a faulty member.


def _has_lost_data(array: Array) -> bool:
    if not (array.missing and array.slots and (match := re.match(r"raid\d+", array.level or ""))):
        return False
    if match[0] == "raid10" and array.copies and array.filled is not None:
        firsts = (chunk * array.copies for chunk in range(min(array.slots, 4096)))
        sets = ({(first + n) % array.slots for n in range(array.copies)} for first in firsts)
        return any(slots.isdisjoint(array.filled) for slots in sets)
    spare = {"raid0": 0, "raid4": 1, "raid5": 1, "raid6": 2}.get(match[0], array.slots - 1)
    return array.missing > spare
