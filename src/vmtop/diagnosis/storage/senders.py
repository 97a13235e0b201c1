"""Who loads a store or a device, and which of them are to blame for a slow neighbour."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis.baselines import WATCHED_S
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.storage.latency import Latencies, load_rise
from vmtop.diagnosis.wording import listed, pct
from vmtop.model.counters import per
from vmtop.model.frame import Frame
from vmtop.model.memory.writers import WriterRow
from vmtop.model.spans import SAMPLED
from vmtop.model.storage.disk_users import DiskUserRow
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores import local
from vmtop.model.stores.rows import StoreRow
from vmtop.sample.labels import identity, key_of

BY_QEMU, BY_DIRTYING = "QEMU's figures", "the pages that it dirties"
DOMINANT_PCT = 60  # Of the mean of a sender's shares of requests and bytes; either can saturate.
NEW_DOMINANT_PCT = 35  # For a load that vmtop saw arrive.
HOG_PCT, MAX_HOGS = 20, 3  # More senders than this are a crowd.
AMPLIFIED = 2  # An image's metadata may multiply a guest's requests by this much.
NEW_LOAD, SURGE = 1.2, 4  # Multiples of the usual load.


class Load(NamedTuple):
    name: str
    ios_pct: float
    bytes_pct: float
    source: str
    carried: bool = False  # Sent by a kernel thread on behalf of unknown senders.
    is_new: bool | None = None  # Whether it has risen. None if there is nothing to compare with.
    has_surged: bool = False
    writer: WriterRow | None = None  # Of a program whose load passes the page cache: the largest.

    @property
    def key(self) -> str:
        return identity(self.name)

    @property
    def pct(self) -> float:
        """Writeback merges pages into few and large requests, so only its bytes count."""
        return self.bytes_pct if self.writer else (self.ios_pct + self.bytes_pct) / 2

    def __str__(self) -> str:
        return (
            f"{self.name} sends {pct(self.ios_pct)} of its requests and {pct(self.bytes_pct)} of its "
            f"bytes{' on behalf of others' * self.carried}, by {self.source}"
        )


def _in_order(loads: Iterable[Load]) -> list[Load]:
    """Largest first, and kernel threads last."""
    return sorted(loads, key=lambda load: (load.carried, -load.pct))


def on_device(frame: Frame, disk: DiskRow, drives: Sequence[DriveRow]) -> list[Load]:
    """QEMU's counters are used for load that is not traced, or that a kernel thread sends."""
    traced = [_traced(user, disk, drives) for user in frame.disk_users if user.device == disk.name]
    loads = {load.key: load for load in traced if not load.carried}
    carried = [load for load in traced if load.carried]
    unknown = carried or not traced
    # A guest's I/O is spread over all members of an array, so its share is that of the array.
    disk = next((d for d in frame.disks if d.name == disk.member_of and d.ios_per_s), disk)
    size_per_s = local.bytes_per_s(disk) or 0
    ios_per_s = disk.ios_per_s or 1
    if disk.pool and size_per_s:  # Each of a pool's disks may get only a part of the VMs' I/O.
        size_per_s = max(size_per_s, sum(drive.bytes_per_s or 0 for drive in drives))
        ios_per_s = max(ios_per_s, sum(drive.ios_per_s or 0 for drive in drives))
    for drive in drives if unknown and size_per_s else ():
        direct = drive.is_direct
        sent = (drive.bytes_per_s if direct else drive.write_bytes_per_s) or 0
        bytes_pct = min(100 * sent / size_per_s, 100)
        ios_pct = min(100 * (drive.ios_per_s or 0) / ios_per_s, 100) if direct else bytes_pct
        load = Load(drive.vm, ios_pct, bytes_pct, BY_QEMU)
        loads[load.key] = max(loads.get(load.key, load), load, key=lambda each: each.pct)
    if unknown and size_per_s:
        for load in _dirtied(frame, disk, drives, carried if traced else None):
            itself = loads.get(load.key, load._replace(ios_pct=0, bytes_pct=0))  # As by fsync.
            loads[load.key] = load._replace(
                ios_pct=min(load.ios_pct + itself.ios_pct, 100),
                bytes_pct=min(load.bytes_pct + itself.bytes_pct, 100),
            )
    return _in_order((*loads.values(), *carried))


def _traced(user: DiskUserRow, disk: DiskRow, drives: Sequence[DriveRow]) -> Load:
    """A sample by sector may hold all requests of a guest that keeps to one place. QEMU's counters
    replace a share that they cannot bear out."""
    load = Load(
        user.name, user.ios_pct or 0, user.bytes_pct or 0, user.source, is_carrier(user.name)
    )
    own = [drive for drive in drives if drive.key[0] == user.key[0]]
    is_counted = own and all(d.is_direct and d.source and not d.is_from_host for d in own)
    if not (user.source.endswith(SAMPLED) and is_counted):
        return load
    ios_pct = per(sum(drive.ios_per_s or 0 for drive in own), disk.ios_per_s, 100)
    bytes_pct = per(sum(drive.bytes_per_s or 0 for drive in own), local.bytes_per_s(disk), 100)
    counted = Load(user.name, ios_pct or 0, bytes_pct or 0, BY_QEMU)
    return counted if load.pct > AMPLIFIED * counted.pct else load


def _dirtied(
    frame: Frame, disk: DiskRow, drives: Sequence[DriveRow], carried: Sequence[Load] | None
) -> Iterator[Load]:
    """Gives the writes that no VM has sent to the programs that have dirtied pages there, as far
    as those pages go. `carried` is None if the device is not traced."""
    by_name: dict[str, list[WriterRow]] = {}
    for row in frame.writers:
        if disk.name in row.device_names and row.offered_bytes_per_s:
            by_name.setdefault(row.name, []).append(row)
    size_per_s = local.bytes_per_s(disk) or 0
    left_per_s = (disk.write_bytes_per_s or 0) - sum(d.write_bytes_per_s or 0 for d in drives)
    if not by_name or not size_per_s or left_per_s <= 0:
        return
    writes_per_s = (disk.writes_per_s or 0) - sum(
        d.writes_per_s or 0 for d in drives if d.is_direct
    )
    ios_pct = 100 * max(writes_per_s, 0) / (disk.ios_per_s or 1)
    bytes_pct = 100 * left_per_s / size_per_s
    if carried is not None:
        ios_pct = sum(load.ios_pct for load in carried)
        bytes_pct = min(bytes_pct, sum(load.bytes_pct for load in carried))
    offered = {name: sum(r.offered_bytes_per_s for r in rows) for name, rows in by_name.items()}
    whole = max(sum(offered.values()), size_per_s * bytes_pct / 100)
    for name, rows in by_name.items():
        share = offered[name] / whole
        writer = max(rows, key=lambda row: (row.pid is not None, row.offered_bytes_per_s))
        yield Load(name, ios_pct * share, bytes_pct * share, BY_DIRTYING, writer=writer)


def on_stores(frame: Frame, stores: Sequence[StoreRow]) -> list[Load]:
    """The VMs' shares. A store's own counters, if larger, include its other users on this host."""
    ios, sizes = Counter[str](), Counter[str]()
    for user in (user for store in stores for user in frame.store_tables.users_of(store)):
        ios[user.vm] += round(user.ios_per_s or 0)
        sizes[user.vm] += round(user.bytes_per_s or 0)
    all_ios = max(ios.total(), sum(store.own_ios_per_s or 0 for store in stores), 1)
    all_bytes = max(sizes.total(), sum(store.own_bytes_per_s or 0 for store in stores), 1)
    return _in_order(
        Load(vm, 100 * ios[vm] / all_ios, 100 * sizes[vm] / all_bytes, BY_QEMU) for vm in +ios
    )


def neighbours(
    loads: Sequence[Load], latencies: Latencies, slow: Sequence[DriveRow], disk: DiskRow | None
) -> tuple[list[Load], list[Load]]:
    """The loads with their history, and those of them that are to blame for the slow disks."""
    # The VM with the smallest share is the least likely to be the cause.
    shares = {load.key: load.pct for load in loads}
    witness = min(slow, key=lambda drive: shares.get(drive.key[0], 0))
    loads = [
        load._replace(
            is_new=_is_new(load, latencies, witness.key[0], disk),
            has_surged=_has_surged(load, latencies),
        )
        if load.pct >= HOG_PCT
        else load
        for load in loads
    ]
    return loads, hogs(loads, latencies.has_slowed(witness))


def _busiest_drive(frame: Frame, load: Load) -> DriveRow | None:
    drives = (d for d in frame.vm_disks if d.key[0] == key_of(load.name) and d.ios_per_s)
    return max(drives, key=lambda each: each.bytes_per_s or 0, default=None)


def _has_surged(load: Load, latencies: Latencies) -> bool:
    drive = _busiest_drive(latencies.frame, load)
    return drive is not None and (latencies.load_rise_of(drive) or 0) >= SURGE


def _is_new(load: Load, latencies: Latencies, victim_key: str, disk: DiskRow | None) -> bool | None:
    frame, baselines = latencies.frame, latencies.baselines
    if (drive := _busiest_drive(frame, load)) is None:
        # Of a program, or a VM without counters, only the device's total is remembered.
        usual = baselines.device_loads.get(disk.name) if disk else None
        if disk is None or usual is None or usual.watched_s < WATCHED_S:
            return None
        size_per_s = local.bytes_per_s(disk) or 0
        return (load_rise(disk.ios_per_s or 0, size_per_s, usual) or 0) >= NEW_LOAD
    usual, rise = baselines.disk_loads.get(drive.key), latencies.load_rise_of(drive)
    uptimes_s = {vm.key: vm.uptime_s or 0 for vm in frame.vms}
    is_younger = uptimes_s[drive.key[0]] + WATCHED_S < uptimes_s.get(victim_key, 0)
    if usual is None or rise is None:
        return is_younger or None
    if usual.watched_s >= WATCHED_S:
        return rise >= NEW_LOAD
    # A VM that has loaded the store since it started may have started the trouble too.
    return rise >= NEW_LOAD or (None if is_younger else False)


def hogs(loads: Sequence[Load], victim_has_slowed: bool) -> list[Load]:
    """The few senders that together dominate. One whose load is what it was while the victim was
    well is not the reason why the victim has slowed."""
    suspects = [
        load
        for load in loads
        if load.pct >= HOG_PCT and not load.carried
        if not (victim_has_slowed and load.is_new is False)
    ]
    found = [load for load in suspects if _is_as_large(load, suspects[0])]
    is_new = victim_has_slowed and all(load.is_new for load in found)
    least_pct = NEW_DOMINANT_PCT if is_new else DOMINANT_PCT
    if len(found) > MAX_HOGS or sum(load.pct for load in found) < least_pct:
        return []
    # Equal senders keep their order from one frame to the next.
    return sorted(found, key=lambda load: (load.pct < 0.7 * found[0].pct, load.name))


def _is_as_large(load: Load, largest: Load) -> bool:
    """A new load counts by its requests alone too: it is unknown whether they or bytes saturate."""
    by_requests = bool(load.is_new) and 1.5 * load.ios_pct > largest.ios_pct
    return by_requests or (3 if load.has_surged else 2) * load.pct > largest.pct


def are_smaller(vm_key: str, loads: Sequence[Load], found: Sequence[Load]) -> bool:
    """The sender that causes the load often has the worst latency itself, and is no victim."""
    own_pct = next((load.pct for load in loads if load.key == vm_key), 0)
    if not found or any(load.key == vm_key for load in found):
        return False
    return all(load.is_new for load in found) or own_pct < min(load.pct for load in found) / 2


def blame(found: Sequence[Load]) -> str:
    """As in "backup sends 91% of its bytes"."""
    share, what = max(
        (sum(load.ios_pct for load in found), "requests"),
        (sum(load.bytes_pct for load in found), "bytes"),
    )
    how = " through the page cache" * all(load.writer for load in found)
    if how:
        share, what = sum(load.bytes_pct for load in found), "bytes"
    verb = "sends" if len(found) == 1 else "send"
    names = listed([load.name for load in found])
    return f"{names} {verb} {pct(min(share, 100))} of its {what}{how}"
