"""One row for each store, for each VM disk on it, and for each of its members."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores.local import Devices, bytes_per_s
from vmtop.model.stores.means import weighted_mean
from vmtop.model.stores.store import Store
from vmtop.model.stores.topology import DiskKey, Topology
from vmtop.sample.vms import Vm


class StoreRow(Struct, gc=False, kw_only=True):
    key: str
    name: str
    kind: str
    health: str | None
    detail: str | None
    below: str | None
    below_keys: tuple[str, ...]
    vms: str | None
    vm_keys: tuple[str, ...]
    vm_count: int
    images: str | None
    # Sums over the VMs' disks. They are unknown if any disk is unmeasured.
    ios_per_s: float | None = None
    bytes_per_s: float | None = None
    flushes_per_s: float | None = None
    queue_depth: float | None = None
    # Over the disks that are measured.
    await_ms: float | None = None
    flush_await_ms: float | None = None
    measured_ios_per_s: float | None = None
    measured_bytes_per_s: float | None = None
    unmeasured_disks: int = 0
    size_bytes: int | None
    used_pct: float | None
    metadata_used_pct: float | None
    rebuilt_pct: float | None
    own_ios_per_s: float | None
    own_bytes_per_s: float | None
    own_await_ms: float | None
    queue_ms: float | None
    rtt_ms: float | None
    retransmits_per_s: float | None
    errors_per_s: float | None
    in_flight: int | None
    timeouts_per_s: float | None
    group: str | None
    layout: str | None
    activity: str | None
    rebuild_bytes_per_s: float | None


class StoreUserRow(Struct, gc=False):
    key: tuple[str, str, str]  # The VM, its disk and the store.
    vm: str
    disk: str
    store: str
    image: str | None
    through: str | None
    ios_per_s: float | None = None
    ios_pct: float | None = None
    bytes_per_s: float | None = None
    bytes_pct: float | None = None
    flushes_per_s: float | None = None
    queue_depth: float | None = None
    time_pct: float | None = None
    await_ms: float | None = None

    @property
    def store_key(self) -> str:
        return self.key[2]


class MemberRow(Struct, gc=False, kw_only=True):
    key: tuple[str, int]  # The store, and the member's position in it.
    store: str
    role: str
    name: str
    state: str | None
    works: bool | None
    device: str | None
    address: str | None
    rtt_ms: float | None
    retransmits_per_s: float | None
    ios_per_s: float | None = None
    bytes_per_s: float | None = None
    await_ms: float | None = None
    util_pct: float | None = None
    connections: int | None = None
    send_queue_bytes: int | None = None
    unacked: int | None = None
    silent_s: float | None = None
    waited_s: float | None = None

    @property
    def store_key(self) -> str:
        return self.key[0]


def _depth(drive: DriveRow) -> float:
    """The seconds that its requests took in each second, which is their mean number in flight."""
    spent_ms = (drive.await_ms or 0) * (drive.ios_per_s or 0)
    return (spent_ms + (drive.flush_await_ms or 0) * (drive.flushes_per_s or 0)) / 1000


def store_row(
    store: Store,
    stores: Mapping[str, Store],
    topology: Topology,
    drives: Mapping[DiskKey, DriveRow],
) -> StoreRow:
    users, below = topology.users[store.key], topology.below[store.key]
    lower = (*(stores[key].name for key in below), *topology.plain_disks[store.key])
    row = StoreRow(
        key=store.key,
        name=store.name,
        kind=store.kind,
        health=store.health,
        detail=store.detail,
        below=",".join(lower) or None,
        below_keys=below,
        vms=users.names,
        vm_keys=users.vm_keys,
        vm_count=len(users.vm_keys),
        images=users.images,
        size_bytes=store.size_bytes,
        used_pct=store.used_pct,
        metadata_used_pct=store.metadata_used_pct,
        rebuilt_pct=store.rebuilt_pct,
        own_ios_per_s=store.ios_per_s,
        own_bytes_per_s=store.bytes_per_s,
        own_await_ms=store.await_ms,
        queue_ms=store.queue_ms,
        rtt_ms=store.rtt_ms,
        retransmits_per_s=store.retransmits_per_s,
        errors_per_s=store.errors_per_s,
        in_flight=store.in_flight,
        timeouts_per_s=store.timeouts_per_s,
        group=store.group,
        layout=store.layout,
        activity=store.activity,
        rebuild_bytes_per_s=store.rebuild_bytes_per_s,
    )
    measured = _measured(store.key, topology, drives)
    row.unmeasured_disks = len(users.disks) - len(measured)
    if measured or not users.disks:
        _add_sums(row, [drive for drive in measured if drive.ios_per_s or drive.flushes_per_s])
    return row


def _measured(
    store_key: str, topology: Topology, drives: Mapping[DiskKey, DriveRow]
) -> list[DriveRow]:
    """Leaves out a busy disk that is spread over several stores: each one's part is unknown."""
    return [
        drive
        for drive in map(drives.get, topology.users[store_key].disks)
        if drive and drive.ios_per_s is not None
        if not (drive.ios_per_s or drive.flushes_per_s)
        or store_key in topology.places[drive.key].whole
    ]


def _add_sums(row: StoreRow, busy: Sequence[DriveRow]) -> None:
    row.measured_ios_per_s = sum([drive.ios_per_s or 0 for drive in busy], 0.0)
    row.measured_bytes_per_s = sum([drive.bytes_per_s or 0 for drive in busy], 0.0)
    row.await_ms = weighted_mean((drive.await_ms, drive.ios_per_s) for drive in busy)
    row.flush_await_ms = weighted_mean((d.flush_await_ms, d.flushes_per_s) for d in busy)
    if row.unmeasured_disks:
        return
    row.ios_per_s, row.bytes_per_s = row.measured_ios_per_s, row.measured_bytes_per_s
    if all(drive.flushes_per_s is not None for drive in busy):
        row.flushes_per_s = sum([drive.flushes_per_s or 0 for drive in busy], 0.0)
    if all(map(_is_timed, busy)):
        row.queue_depth = sum(map(_depth, busy), 0.0)


def _is_timed(drive: DriveRow) -> bool:
    """A cgroup counts a VM's requests, but does not time them."""
    return drive.await_ms is not None or not drive.ios_per_s


def user_rows(
    store: StoreRow,
    stores: Mapping[str, StoreRow],
    topology: Topology,
    vms: Mapping[str, Vm],
    drives: Mapping[DiskKey, DriveRow],
) -> Iterator[StoreUserRow]:
    measured = {drive.key: drive for drive in _measured(store.key, topology, drives)}
    for disk in topology.users[store.key].disks:
        image, (top, *_), _ = topology.places[disk]
        through = None if top == store.key else stores[top].name
        row = StoreUserRow(
            (*disk, store.key), vms[disk[0]].name, disk[1], store.name, image, through
        )
        if drive := measured.get(disk):
            row.ios_per_s, row.bytes_per_s = drive.ios_per_s, drive.bytes_per_s
            row.flushes_per_s, row.await_ms = drive.flushes_per_s, drive.await_ms
            row.queue_depth = _depth(drive) if _is_timed(drive) else None
            row.ios_pct = per(row.ios_per_s, store.ios_per_s, 100)
            row.bytes_pct = per(row.bytes_per_s, store.bytes_per_s, 100)
            row.time_pct = per(row.queue_depth, store.queue_depth, 100)
        yield row


def member_rows(store: Store, plain_disks: Sequence[str], devices: Devices) -> Iterator[MemberRow]:
    """A store that lists no members has the plain disks below it as its members."""
    members = store.members or map(devices.member, plain_disks)
    for position, member in enumerate(members):
        row = MemberRow(
            key=(store.key, position),
            store=store.name,
            role=member.role,
            name=member.name,
            state=member.state,
            works=member.works,
            device=member.device,
            address=member.address,
            rtt_ms=member.rtt_ms,
            retransmits_per_s=member.retransmits_per_s,
            bytes_per_s=member.bytes_per_s,
            connections=member.connections,
            send_queue_bytes=member.send_queue_bytes,
            unacked=member.unacked,
            silent_s=member.silent_s,
            waited_s=member.waited_s,
        )
        if disk := devices.rows.get(member.device or ""):
            row.ios_per_s, row.bytes_per_s = disk.ios_per_s, bytes_per_s(disk)
            row.await_ms, row.util_pct = disk.await_ms, disk.util_pct
        yield row
