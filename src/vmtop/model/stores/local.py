"""The health and figures of plain disks and local filesystems."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from vmtop.formatting import format_duration
from vmtop.model.counters import per, total
from vmtop.model.storage.disks import DiskRow
from vmtop.model.stores.store import FULL, HEALTHY, STALLED, Store
from vmtop.model.stores.topology import SPANNED
from vmtop.sample.resources import Space, Volumes

STALLED_AFTER_S = 2.0  # No working disk takes this long for every one of its requests.
IN_MEMORY = ("tmpfs", "ramfs", "hugetlbfs")
_ON_ONE_HOST = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "jfs", "reiserfs", "nilfs2", "bcachefs"),
    *("vfat", "exfat", "ntfs3", "squashfs", "erofs", "iso9660", "overlay", "rootfs", "devtmpfs"),
)
_ALWAYS_FULL = ("squashfs", "erofs", "iso9660")
_PLAIN_DEVICES = ("disk", "loop", "partition", SPANNED)


def is_full(space: Space) -> bool:
    return space.free_bytes < min(64 << 20, space.size_bytes * 0.02)


def bytes_per_s(disk: DiskRow) -> float | None:
    return total((disk.read_bytes_per_s, disk.write_bytes_per_s))


def stall_of(disk: DiskRow, now_ns: int) -> str | None:
    """Says for how long the device has completed nothing, if that is too long."""
    if not disk.stuck:
        return None
    text = f"{disk.name} has {disk.in_flight} in flight, and has completed nothing"
    if disk.completed_ns is None:
        return text
    seconds = (now_ns - disk.completed_ns) / 1e9
    return f"{text} for {format_duration(seconds)}" if seconds >= STALLED_AFTER_S else None


def describe_local(
    store: Store, plain_disks: Iterable[str], disks: Mapping[str, DiskRow], now_ns: int
) -> Store:
    own = store.devices or store.disks
    if own and (disk := disks.get(own[0])):
        figures = {"ios_per_s": disk.ios_per_s, "await_ms": disk.await_ms}
        store = replace(store, bytes_per_s=bytes_per_s(disk), **figures)
    stalls = (stall_of(disks[name], now_ns) for name in (*plain_disks, *own) if name in disks)
    if stall := next(filter(None, stalls), None):
        return replace(store, health=STALLED, detail=stall)
    if store.kind in ((*_ON_ONE_HOST, *IN_MEMORY) if store.volumes else _PLAIN_DEVICES):
        return replace(store, health=HEALTHY)
    what = "filesystem" if store.volumes else "device"
    return replace(store, detail=f"no source tells the state of this {store.kind} {what}")


def with_space(store: Store, volumes: Volumes | None) -> Store:
    """Adds what statfs says of the store's filesystems, unless the store has said it itself."""
    if volumes is None or not store.volumes:
        return store
    if not set(volumes.hung).isdisjoint(store.volumes) and store.health in (HEALTHY, None):
        return replace(store, health=STALLED, detail="the filesystem does not answer")
    space = next(filter(None, map(volumes.volumes.get, store.volumes)), None)
    if space is None or store.used_pct is not None:
        return store
    used_pct = per(space.size_bytes - space.free_bytes, space.size_bytes, 100)
    store = replace(store, size_bytes=space.size_bytes, used_pct=used_pct)
    if is_full(space) and store.health in (HEALTHY, None) and store.kind not in _ALWAYS_FULL:
        return replace(store, health=FULL, detail="the filesystem has no free space")
    return store
