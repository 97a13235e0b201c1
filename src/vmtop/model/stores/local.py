"""The health and figures of block devices and local filesystems."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from vmtop.formatting import format_duration
from vmtop.model.counters import per, total
from vmtop.model.spans import Span
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.model.stores.means import weighted_mean
from vmtop.model.stores.store import FULL, HEALTHY, STALLED, Member, Store
from vmtop.model.stores.topology import SPANNED, has_unknown_driver
from vmtop.sample.disks import Disks
from vmtop.sample.resources import Volumes

STALLED_AFTER_S = 2.0  # No working disk takes this long for every one of its requests.
IN_MEMORY = ("tmpfs", "ramfs", "hugetlbfs")
ON_ONE_HOST = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "jfs", "reiserfs", "nilfs2", "bcachefs"),
    *("vfat", "exfat", "ntfs3", "squashfs", "erofs", "iso9660", "overlay", "rootfs", "devtmpfs"),
)
_ALWAYS_FULL = ("squashfs", "erofs", "iso9660")
_PLAIN_DEVICES = ("disk", "loop", "partition", SPANNED)


def bytes_per_s(disk: DiskRow) -> float | None:
    return total((disk.read_bytes_per_s, disk.write_bytes_per_s))


class Devices:
    """The host's block devices in one frame."""

    def __init__(self, rows: Iterable[DiskRow], span: Span[Disks] | None) -> None:
        self.rows, self._span = {row.name: row for row in rows}, span
        self._disks = span.after.devices if span else {}

    def health(self, name: str) -> tuple[str | None, str | None]:
        """One reading is not enough for a stall: an idle disk may have just got a request."""
        disk, span = self.rows.get(name), self._span
        if disk is None or span is None:
            return None, f"diskstats does not have {name}"
        old = span.before.devices.get(name) if span.before else None
        is_quiet = disk.ios_per_s == 0 and not (disk.flushes_per_s or disk.discards_per_s)
        if not (is_quiet and disk.in_flight and old and old.counters.in_flight):
            return HEALTHY, None
        text = f"{name} has {disk.in_flight} in flight, and has completed nothing"
        if disk.stuck is None:
            return None, f"{text}; the kernel may have leaked that count"
        if not disk.stuck or disk.completed_ns is None:
            return (STALLED, text) if disk.stuck else (HEALTHY, None)
        if (seconds := (span.time_ns - disk.completed_ns) / 1e9) < STALLED_AFTER_S:
            return HEALTHY, None
        return STALLED, f"{text} for {format_duration(seconds)}"

    def worst_health(self, names: Iterable[str]) -> tuple[str | None, str | None]:
        states = map(self.health, names)
        return min(
            states, key=lambda s: (STALLED, None, HEALTHY).index(s[0]), default=(HEALTHY, None)
        )

    def member(self, name: str) -> Member:
        health, _ = self.health(name)
        return Member("disk", name, health, None if health is None else health == HEALTHY, name)

    def stall(self, name: str) -> str | None:
        health, detail = self.health(name) if name in self.rows else (None, None)
        return detail if health == STALLED else None

    def under_partitions(self, names: Iterable[str]) -> Iterator[str]:
        """A partition has no driver of its own, which tells stuck requests from a leaked count."""
        parts = (n for n in names if n in self.rows and self.rows[n].kind == "partition")
        return with_all_below(self._disks, parts)

    def with_io(self, store: Store, names: Sequence[str]) -> Store:
        """Gives the store the summed I/O of these devices, if each is counted."""
        rows = [self.rows.get(each) for name in names for each in self._counters_of(name)]
        if not (known := list(filter(None, rows))) or len(known) < len(rows):
            return store
        return replace(
            store,
            ios_per_s=total(row.ios_per_s for row in known),
            bytes_per_s=total(map(bytes_per_s, known)),
            await_ms=weighted_mean((row.await_ms, row.ios_per_s) for row in known),
            in_flight=sum(row.in_flight for row in known),
        )

    def _counters_of(self, name: str) -> tuple[str, ...]:
        """Older kernels count the I/O of an NVMe namespace only on its hidden paths, and that of
        its partitions nowhere."""
        if (disk := self._disks.get(name)) is None:
            return (name,)
        if disk.layout.kind == "multipath":
            return disk.layout.below
        whole = self._disks.get(disk.layout.below[0]) if disk.layout.below else None
        if disk.layout.kind == "partition" and whole and whole.layout.kind == "multipath":
            return (name,) if whole.counters.reads or whole.counters.writes else ()
        return (name,)


def describe_local(
    store: Store, plain_disks: Sequence[str], devices: Devices, knows_transports: bool
) -> Store:
    """`knows_transports` is false while the source that finds remote disks does not answer."""
    own = store.devices or store.disks
    store = devices.with_io(store, own[:1])
    health, detail = devices.worst_health((*plain_disks, *own))
    if health != HEALTHY:
        return replace(store, health=health, detail=detail)
    remote = ("rbd", "nbd") if knows_transports else ("rbd", "nbd", "sd", "nvme")
    if name := next((n for n in (*plain_disks, *store.devices) if n.startswith(remote)), None):
        return replace(store, detail=f"{name} may be on a server whose state is unknown")
    if has_unknown_driver(store):
        return replace(store, detail="vmtop does not know the state of this kind of device")
    if store.kind in ((*ON_ONE_HOST, *IN_MEMORY) if store.volumes else _PLAIN_DEVICES):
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
    # A dataset's space is not that of its pool.
    if space is None or store.used_pct is not None or store.kind == "zfs":
        return store
    used_pct = per(space.size_bytes - space.free_bytes, space.size_bytes, 100)
    store = replace(store, size_bytes=space.size_bytes, used_pct=used_pct)
    if space.is_full and store.health in (HEALTHY, None) and store.kind not in _ALWAYS_FULL:
        return replace(store, health=FULL, detail="the filesystem has no free space")
    return store
