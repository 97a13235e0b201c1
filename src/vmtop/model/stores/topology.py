"""Which stores each VM disk lies on, and how those are stacked.

Partitions and dm devices only pass I/O on, so they are never stores. A plain disk is one only if a
VM's disk lies directly on it, or if several stores in use share it. Otherwise it is a member of
the store above it. A device whose driver is not understood, such as DRBD, is always a store.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vmtop.model.storage.images import find_image
from vmtop.model.stores.network_disks import find_network_stores, image_name, remote_of
from vmtop.model.stores.store import Store
from vmtop.sample.disks import Disk
from vmtop.sample.sockets import RBD, uses_tcp
from vmtop.sample.vms import Drive, Image, Remote, Vm

DiskKey = tuple[str, str]  # A VM's key, and the name of its disk.
SPANNED = "spanned"  # The kind of a store that stands for several under one volume.
_KNOWN_DRIVER = re.compile(r"(s|v|xv|h|das|z|rb|nb)d|nvme|mmcblk|pmem|cciss|sr|z?ram|nullb|loop")


def has_unknown_driver(store: Store) -> bool:
    return store.kind == "disk" and not _KNOWN_DRIVER.match(store.name)


class Place(NamedTuple):
    image: str | None
    stores: tuple[str, ...]  # Their keys, from the top down.
    whole: frozenset[str]  # Those that get all of the disk's I/O, and not a part.


class Users(NamedTuple):
    """The VM disks on a store, or on one above it."""

    disks: tuple[DiskKey, ...] = ()
    vm_keys: tuple[str, ...] = ()
    names: str | None = None
    images: str | None = None


Servers = frozenset[tuple[Remote, str]]  # The protocol and servers of disks, each with its store.


@dataclass
class Topology:
    places: dict[DiskKey, Place] = field(default_factory=dict)
    top_names: dict[DiskKey, str] = field(default_factory=dict)  # Of the store with the image.
    users: dict[str, Users] = field(default_factory=dict)  # By store, as the next four.
    below: dict[str, tuple[str, ...]] = field(default_factory=dict)
    plain_disks: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Below, and no stores.
    # The stores that no source reports, and that follow from where images lie.
    local: dict[str, Store] = field(default_factory=dict)
    network: dict[str, Store] = field(default_factory=dict)
    tcp_clients: dict[Servers, list[str]] = field(default_factory=dict)  # The keys of VMs.
    unplaced: tuple[str, ...] = ()  # The VMs with a disk whose store is unknown.


class TopologyCache:
    """Builds the topology again only when a VM, a device or the shape of a store has changed."""

    def __init__(self) -> None:
        self._last: tuple[object, Topology] = None, Topology()

    def __call__(
        self,
        vms: dict[str, Vm],
        drives: dict[str, dict[str, Drive]],
        devices: dict[str, Disk],
        reported: Sequence[Store],
    ) -> Topology:
        stack = [(name, disk.number, disk.layout) for name, disk in devices.items()]
        shapes = [(s.key, s.name, s.devices, s.volumes, s.disks) for s in reported]
        known, topology = self._last
        if (basis := (vms, drives, stack, shapes)) != known:
            topology = _Builder(devices, reported).build(vms, drives)
        self._last = basis, topology
        return topology


class _Builder:
    def __init__(self, devices: dict[str, Disk], reported: Sequence[Store]) -> None:
        self._devices, self._result = devices, Topology()
        self._names = {disk.number: name for name, disk in devices.items()}
        self._stores = {store.key: store for store in reported}
        self._by_device = {name: store.key for store in reported for name in store.devices}
        self._by_volume = {volume: store.key for store in reported for volume in store.volumes}
        self._lower: dict[str, tuple[str, ...]] = {}
        self._whole: dict[str, frozenset[str]] = {}
        self._plain: set[str] = set()

    def build(self, vms: dict[str, Vm], drives: dict[str, dict[str, Drive]]) -> Topology:
        result, tops = self._result, self._tops(vms, drives)
        in_use = {top for _, top in tops.values() if top}
        reached = set(self._walk(in_use))
        uses = Counter(lower for key in reached for lower in self._lower_of(key))
        stores = list(self._walk(list(self._stores)))
        hidden = {key for key in self._plain if key not in in_use and uses[key] < 2}
        for key in (key for key in stores if key not in hidden):
            lower = list(self._walk(self._lower_of(key), through=hidden))
            result.below[key] = tuple(each for each in lower if each not in hidden)
            result.plain_disks[key] = tuple(self._stores[k].name for k in lower if k in hidden)
        result.local = {key: store for key, store in result.local.items() if key not in hidden}
        chains = {top: tuple(k for k in self._walk([top]) if k not in hidden) for top in in_use}
        users: dict[str, list[DiskKey]] = {key: [] for key in result.below}
        for disk, (image, top) in tops.items():
            if top:
                result.places[disk] = Place(image, chains[top], self._whole_of(top))
                result.top_names[disk] = self._stores[top].name
                for key in chains[top]:
                    users[key].append(disk)
        result.users = {key: self._users(disks, vms) for key, disks in users.items()}
        result.unplaced = tuple(
            dict.fromkeys(key for (key, _), (_, top) in tops.items() if not top)
        )
        return result

    def _users(self, disks: list[DiskKey], vms: dict[str, Vm]) -> Users:
        keys = tuple(dict.fromkeys(key for key, _ in disks))
        images = {image for disk in disks if (image := self._result.places[disk].image)}
        names = sorted(vms[key].name for key in keys)
        return Users(tuple(disks), keys, ",".join(names) or None, ",".join(sorted(images)) or None)

    def _tops(
        self, vms: dict[str, Vm], drives: dict[str, dict[str, Drive]]
    ) -> dict[DiskKey, tuple[str | None, str | None]]:
        """The image of each disk, and its topmost store."""
        remotes: dict[DiskKey, Remote] = {}
        files: dict[DiskKey, tuple[str, Image | None]] = {}
        for key, vm in vms.items():
            for name, drive in drives[key].items():
                if remote := remote_of(drive):
                    remotes[key, name] = remote
                elif drive.file:
                    files[key, name] = drive.file, find_image(vm, drive.file)
            if not drives[key] and vm.max_vcpus is None:  # Another VMM, whose disks are not named.
                files |= {(key, path): (path, image) for path, image in vm.images.items()}
        for image in dict.fromkeys(image for _, image in files.values()):
            if image and image.mount:  # First, because a loop device may lie on it.
                self._filesystem(image)
        tops: dict[DiskKey, tuple[str | None, str | None]] = {
            disk: (file, self._top(image) if image else None)
            for disk, (file, image) in files.items()
        }
        return tops | self._network_tops(remotes)

    def _network_tops(
        self, remotes: dict[DiskKey, Remote]
    ) -> dict[DiskKey, tuple[str | None, str]]:
        network, tops = find_network_stores(remotes.values()), {}
        mapped: dict[str, list[Store]] = {}
        for store in (store for store in self._stores.values() if store.kind == RBD):
            mapped.setdefault(store.name, []).append(store)
        servers: dict[str, set[tuple[Remote, str]]] = {}
        for disk, remote in remotes.items():
            store = network[remote]
            if store.kind == RBD and len(mapped.get(store.name, ())) == 1:
                store = mapped[store.name][0]  # librbd and the kernel use the same pool.
            self._result.network[store.key] = self._stores[store.key] = store
            tops[disk] = image_name(remote), store.key
            if uses_tcp(remote):
                own = Remote(remote.protocol, remote.servers), store.key
                servers.setdefault(disk[0], set()).add(own)
        for key, each in servers.items():
            self._result.tcp_clients.setdefault(frozenset(each), []).append(key)
        return tops

    def _top(self, image: Image) -> str | None:
        if image.mount:
            return self._filesystem(image)
        keys = self._stores_at([self._names.get(image.device or "", "")])
        if len(keys) < 2:
            return next(iter(keys), None)
        name = "+".join(self._stores[key].name for key in keys)
        key = self._add(Store(f"{SPANNED}:{'+'.join(keys)}", SPANNED, name))
        self._lower[key] = keys
        return key

    def _filesystem(self, image: Image) -> str:
        volume = image.volume or image.device or image.mount or ""
        if volume not in self._by_volume:
            device = self._names.get(image.device or "")
            label = device and self._label(device)
            name = f"{image.mount} ({label})" if label else image.mount or volume
            disks = (device,) if device else ()
            store = Store(f"fs:{volume}", image.filesystem or "?", name, (), (volume,), disks)
            self._by_volume[volume] = self._add(store)
        return self._by_volume[volume]

    def _label(self, device: str) -> str:
        layout = self._devices[device].layout
        return layout.label if layout.kind == "dm" and layout.label else device

    def _add(self, store: Store) -> str:
        self._result.local[store.key] = self._stores[store.key] = store
        return store.key

    def _stores_at(self, names: Iterable[str], asking: str = "") -> tuple[str, ...]:
        """The first store that is met below each of these devices."""
        pending, seen, found = list(names), set(), set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if (key := self._by_device.get(name, asking)) != asking:
                found.add(key)
            elif (disk := self._devices.get(name)) is None:
                continue
            elif disk.layout.below and (
                disk.layout.kind in ("partition", "dm") or name in self._by_device
            ):
                pending += disk.layout.below
            elif name not in self._by_device:
                found.add(self._plain_disk(name))
        return tuple(sorted(found))

    def _plain_disk(self, name: str) -> str:
        layout = self._devices[name].layout
        # An NVMe namespace that no source reports is a local disk, whose paths are its ports.
        kind = "disk" if layout.kind == "multipath" else layout.kind
        store = Store(f"disk:{name}", kind, name, (name,), (), layout.below)
        key = self._add(store)
        if not has_unknown_driver(store):
            self._plain.add(key)
        if layout.volume in self._by_volume:
            self._lower[key] = (self._by_volume[layout.volume],)
        elif layout.kind == "loop":
            holders = (s for s in self._result.local.values() if s.volumes and s.disks)
            if holder := next((s for s in holders if s.disks == layout.below), None):
                self._lower[key] = (holder.key,)
        return key

    def _lower_of(self, key: str) -> tuple[str, ...]:
        if key not in self._lower:
            self._lower[key] = self._stores_at(self._stores[key].disks, key)
        return self._lower[key]

    def _walk(self, keys: Iterable[str], through: set[str] | None = None) -> Iterator[str]:
        """These stores and those below them, or only those below the stores in `through`."""
        pending = list(dict.fromkeys(keys))
        seen = set(pending)
        for key in pending:
            yield key
            if through is None or key in through:
                lower = [each for each in self._lower_of(key) if each not in seen]
                seen.update(lower)
                pending += lower

    def _whole_of(self, key: str) -> frozenset[str]:
        """The stores that every way down from this one passes."""
        if key not in self._whole:
            self._whole[key] = frozenset([key])  # Ends a cycle, which only bad input has.
            if lower := [self._whole_of(each) for each in self._lower_of(key)]:
                self._whole[key] |= frozenset.intersection(*lower)
        return self._whole[key]
