"""The stores of one frame. Each table is derived when it is first read."""

from collections.abc import Sequence
from functools import cached_property

from vmtop.model.spans import Spans
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drives import DriveRow, known_drives
from vmtop.model.stores.local import describe_local, with_space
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
from vmtop.model.stores.store import Store
from vmtop.model.stores.topology import DiskKey, TopologyCache
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.resources import SPACE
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
    ) -> None:
        self._spans, self._vms = spans, vms
        self._drives = {drive.key: drive for drive in drives}
        self._disks = {disk.name: disk for disk in disks}
        self._reported = [*find_pools(spans), *find_remote_stores(spans)]
        stats = spans.of(DISKSTATS)
        self._disks_ns, devices = (stats.time_ns, stats.after.devices) if stats else (0, {})
        known = {key: known_drives(vm, spans.monitor_of(key)) for key, vm in vms.items()}
        self.topology = cache(vms, known, devices, self._reported)

    @cached_property
    def _stores(self) -> dict[str, Store]:
        topology, volumes = self.topology, self._spans.latest(SPACE)
        stores = {store.key: store for store in self._reported}
        for key, store in topology.local.items():
            plain = topology.plain_disks[key]
            stores[key] = describe_local(store, plain, self._disks, self._disks_ns)
        for key, store in topology.network.items():
            stores.setdefault(key, store)
        return {key: with_space(store, volumes) for key, store in stores.items()}

    @cached_property
    def by_key(self) -> dict[str, StoreRow]:
        return {
            key: store_row(store, self._stores, self.topology, self._vms, self._drives)
            for key, store in self._stores.items()
        }

    @cached_property
    def rows(self) -> list[StoreRow]:
        return list(self.by_key.values())

    @cached_property
    def users(self) -> list[StoreUserRow]:
        return list(user_rows(self.rows, self.topology, self._vms, self._drives))

    @cached_property
    def members(self) -> list[MemberRow]:
        return [
            row
            for key, store in self._stores.items()
            for row in member_rows(
                store, self.topology.plain_disks.get(key, ()), self._disks, self._disks_ns
            )
        ]

    def under(self, disk: DiskKey) -> list[StoreRow]:
        """The stores that a VM's disk lies on, from the top down."""
        place = self.topology.places.get(disk)
        return [self.by_key[key] for key in place.stores] if place else []
