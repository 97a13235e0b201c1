"""The stores of one frame. Each table is derived when it is first read."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from vmtop.model.spans import Spans
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drives import DriveRow, known_drives
from vmtop.model.stores.btrfs import find_btrfs_stores
from vmtop.model.stores.local import Devices, describe_local, with_space
from vmtop.model.stores.peers import describe_network, find_usage
from vmtop.model.stores.pools import find_pools
from vmtop.model.stores.remote import find_remote_stores
from vmtop.model.stores.rows import (
    MemberRow,
    StoreRow,
    StoreUserRow,
    member_rows,
    store_row,
    user_rows,
)
from vmtop.model.stores.store import HEALTHY, Store
from vmtop.model.stores.topology import DiskKey, TopologyCache
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.resources import SPACE
from vmtop.sample.sockets import SOCKETS
from vmtop.sample.vms import Vm


class StoreTables:
    """Takes all VMs, whatever --vm selects, so that sums and shares stay true."""

    def __init__(
        self,
        spans: Spans,
        vms: dict[str, Vm],
        drives: Sequence[DriveRow],
        disks: Sequence[DiskRow],
        cache: TopologyCache,
        knows_transports: bool,
    ) -> None:
        self._spans, self._vms, self._knows_transports = spans, vms, knows_transports
        self._drives = {drive.key: drive for drive in drives}
        stats = spans.of(DISKSTATS)
        self._devices, devices = Devices(disks, stats), stats.after.devices if stats else {}
        self._reported = [
            *find_pools(spans, self._devices),
            *find_remote_stores(spans, self._devices),
            *find_btrfs_stores(spans, vms, self._devices),
        ]
        known = {key: vm.drives for key, vm in vms.items()}
        for key, each in spans.monitors.items():
            if key in vms:
                known[key] = known_drives(vms[key], each.monitor)
        self.topology = cache(vms, known, devices, self._reported)

    @cached_property
    def stores(self) -> dict[str, Store]:
        topology, volumes = self.topology, self._spans.latest(SPACE)
        stores = {store.key: store for store in self._reported}
        for key, store in topology.local.items():
            stores[key] = describe_local(
                store, topology.plain_disks[key], self._devices, self._knows_transports
            )
        usage, sockets = find_usage(self._spans, topology.tcp_clients), self._spans.of(SOCKETS)
        for key, store in topology.network.items():
            found = describe_network(store, usage.get(key), sockets, self._vms, self._is_busy(key))
            stores[key] = _joined(stores[key], found) if key in stores else found
        return {key: with_space(store, volumes) for key, store in stores.items()}

    def _is_busy(self, store_key: str) -> bool:
        drives = filter(None, map(self._drives.get, self.topology.users[store_key].disks))
        return any(drive.ios_per_s for drive in drives)

    @cached_property
    def by_key(self) -> dict[str, StoreRow]:
        return {
            key: store_row(store, self.stores, self.topology, self._drives)
            for key, store in self.stores.items()
        }

    @cached_property
    def rows(self) -> list[StoreRow]:
        return list(self.by_key.values())

    @cached_property
    def users(self) -> list[StoreUserRow]:
        return [row for store in self.rows for row in self.users_of(store)]

    def users_of(self, store: StoreRow) -> list[StoreUserRow]:
        return list(user_rows(store, self.by_key, self.topology, self._vms, self._drives))

    @cached_property
    def members(self) -> list[MemberRow]:
        return [row for store in self.rows for row in self.members_of(store)]

    def members_of(self, store: StoreRow) -> list[MemberRow]:
        plain_disks = self.topology.plain_disks[store.key]
        return list(member_rows(self.stores[store.key], plain_disks, self._devices))

    def under(self, disk: DiskKey) -> list[StoreRow]:
        """The stores that a VM's disk lies on, from the top down."""
        place = self.topology.places.get(disk)
        return [self.by_key[key] for key in place.stores] if place else []


def _joined(kernel: Store, qemu: Store) -> Store:
    """A Ceph pool that both krbd and librbd use. The kernel's counters cover only a part of it."""
    known = {member.address for member in qemu.members}
    others = (member for member in kernel.members if member.address not in known)
    worse = qemu if kernel.health == HEALTHY or (kernel.health is None and qemu.detail) else kernel
    return replace(
        qemu,
        members=(*qemu.members, *others),
        health=worse.health,
        detail=worse.detail,
        ios_per_s=None,
        bytes_per_s=None,
        await_ms=None,
        in_flight=None,
    )
