"""ZFS_IOC_POOL_STATS, which gives a pool's vdevs, space and scan. See sys/fs/zfs.h.

The request and the fields that are read here are the same from OpenZFS 0.8 to 2.4. `zpool list`
and `zpool status` also get the pool's properties, which reads the disks under locks that the
pool's sync thread needs, so vmtop does not run them.
"""

import os
import time
from collections.abc import Iterator

from vmtop.collectors.storage.pools import nvlist
from vmtop.collectors.storage.pools.child_queries import Query
from vmtop.collectors.storage.pools.nvlist import NvList
from vmtop.sample.pools import Leg, Sync, ZfsPool

_POOL_STATS = 0x5A05
_COMMAND_BYTES = 1 << 15  # More than the zfs_cmd_t of any version.
_OUTPUT_AT = 4096 + 16  # zc_nvlist_dst
FIRST_OUTPUT_BYTES, MAX_OUTPUT_BYTES = 1 << 18, 1 << 24  # A vdev takes about 5 KiB.
_STATES = {1: "OFFLINE", 2: "OFFLINE", 3: "REMOVED", 4: "UNAVAIL", 5: "FAULTED"}
_STATES |= {6: "DEGRADED", 7: "ONLINE"}
_AUX_SPARED = 10
# Indexes into vdev_stat_t.
_STATE, _AUX, _ALLOCATED, _SPACE, _DEFLATED_SPACE = range(1, 6)
_ERRORS = slice(20, 23)
_RUNNING = 1  # Of a scan, and of a rebuild.


def query(device: str, pool: str, output_bytes: int) -> Query:
    command = os.fsencode(pool).ljust(_COMMAND_BYTES, b"\0")
    return Query(device, _POOL_STATS, command, (_OUTPUT_AT, output_bytes))


def parse_pool(packed: bytes) -> ZfsPool:
    """Each vdev has a path and no device yet. Raises ValueError."""
    config = nvlist.unpack(packed)
    try:
        root = config["vdev_tree"]
        stats, tops = root["vdev_stats"], root.get("children", [])
        return ZfsPool(
            state=_STATES.get(stats[_STATE]),
            vdevs=tuple(_vdevs(root)),
            layout=", ".join(sorted({_layout(top) for top in tops if _holds_data(top)})) or None,
            size_bytes=stats[_SPACE],
            allocated_bytes=stats[_ALLOCATED],
            usable_bytes=stats[_DEFLATED_SPACE],
            data_errors=config.get("error_count"),
            scan=_rebuild(tops) or _scan(root.get("scan_stats")),
        )
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"unexpected configuration: {error}") from error


def _role(top: NvList) -> str:
    bias = top.get("alloc_bias")
    return "log" if top.get("is_log") else bias if bias in ("special", "dedup") else "disk"


def _holds_data(top: NvList) -> bool:
    return _role(top) == "disk" and top["type"] not in ("hole", "indirect", "missing")


def _layout(top: NvList) -> str:
    if top["type"] in ("raidz", "draid"):
        return f"{top['type']}{top.get('nparity', 1)}"
    return "mirror" if top["type"] == "mirror" else "stripe"


def _vdevs(root: NvList) -> Iterator[Leg]:
    for top in root.get("children", []):
        yield from _leaves(top, _role(top))
    for cache in root.get("l2cache", []):
        yield from _leaves(cache, "cache")
    for spare in root.get("spares", []):
        stats = spare["vdev_stats"]
        if stats[_AUX] != _AUX_SPARED:  # One that is in use is in the tree.
            state = _STATES.get(stats[_STATE])
            yield Leg(None, "AVAIL" if state == "ONLINE" else state, "spare", spare["path"])


def _leaves(vdev: NvList, role: str) -> Iterator[Leg]:
    if vdev["type"] in ("disk", "file"):
        stats = vdev["vdev_stats"]
        yield Leg(None, _STATES.get(stats[_STATE]), role, vdev["path"], sum(stats[_ERRORS]))
    for child in vdev.get("children", []):
        yield from _leaves(child, role)


def _scan(stats: tuple[int, ...] | None) -> Sync | None:
    """From pool_scan_stat_t, as `zpool status` computes it. Before 2.2, `skipped` is always 0."""
    if not stats or stats[1] != _RUNNING:
        return None
    function, _, _, _, total, _, skipped, _, _, _, began, paused, paused_s, in_pass, issued = stats[
        :15
    ]
    speed = None if paused else in_pass // max(int(time.time()) - began - paused_s, 1)
    action = "resilver" if function == 2 else "scrub"
    return Sync(action, issued, max(total - skipped, 0), speed, bool(paused))


def _rebuild(tops: list[NvList]) -> Sync | None:
    """A sequential resilver, from the vdev_rebuild_stat_t of each top-level vdev."""
    every = (top.get("org.openzfs:rebuild_stats") for top in tops)
    if not (running := [stats for stats in every if stats and stats[0] == _RUNNING]):
        return None
    return Sync(
        "resilver",
        done=sum(stats[4] for stats in running),
        total=sum(stats[7] for stats in running),
        bytes_per_s=sum(stats[11] * 1000 // (stats[9] + 1) for stats in running),
    )
