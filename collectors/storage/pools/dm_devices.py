"""Finds the device-mapper devices, and tells their kinds from their tables or their names."""

import math
import time
from typing import NamedTuple

from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.pools import dm_targets
from vmtop.collectors.storage.pools.dm_ioctl import Control
from vmtop.collectors.system.hostfs import HostFs, read_text

THIN_POOL, MULTIPATH, RAID = "thin-pool", "multipath", "raid"
_STORES = (THIN_POOL, MULTIPATH, RAID)
# The others have no state of their own, or their pool has it.
_UNDERSTOOD = {*_STORES, "linear", "striped", "crypt", "zero", "thin"}
TABLES_EVERY_S = 60.0


class Device(NamedTuple):
    inode: int
    number: str | None
    name: str  # The mapper name.
    uuid: str
    slaves: list[str]
    targets: frozenset[str]  # Their types. Empty if its table is not known.

    @property
    def title(self) -> str:
        is_lvm = self.uuid.startswith("LVM-") or (not self.uuid and self.name.endswith("-tpool"))
        return dm_targets.lvm_name(self.name) if is_lvm else self.name


class DmDevices:
    def __init__(self, fs: HostFs, control: Control) -> None:
        self._fs, self._control = fs, control
        self._list = sysfs.DeviceList(fs, r"dm-[0-9]+")
        self._inodes: dict[str, int] = {}
        self._all_due_s = -math.inf
        self.all: dict[str, Device] = {}
        self.by_kind: dict[str, list[str]] = {kind: [] for kind in _STORES}
        self.thin_volumes: dict[str, tuple[str, ...]] = {}  # By pool.
        self.unknown: dict[str, str] = {}

    def refresh(self) -> bool:
        """Reads new devices, and at times all, because a table can be replaced. Returns whether it
        read all."""
        inodes, now_s = self._list.inodes(), time.monotonic()
        all_due, changed = now_s >= self._all_due_s, inodes is not self._inodes
        if not (all_due or changed):
            return False
        if inodes:  # Opening it on a host without a device would load the module.
            self._control.open()
        known = {} if all_due else {n: d for n, d in self.all.items() if d.inode == inodes.get(n)}
        # To activate a pool's first volume, LVM moves the pool to a new device below the old one.
        for name in self.by_kind[THIN_POOL]:
            known.pop(name, None)
        self.all = {name: known.get(name) or self._read(name, inodes[name]) for name in inodes}
        self._inodes = inodes
        if all_due:
            self._all_due_s = now_s + TABLES_EVERY_S
        # A new device has no table for a moment, so look once more.
        if changed and not self._control.problem and not all(d.targets for d in self.all.values()):
            self._all_due_s = now_s + sysfs.LIST_EVERY_S
        self._classify()
        return all_due

    def _read(self, name: str, inode: int) -> Device:
        directory = f"{self._fs.sys}/block/{name}"
        number, uuid = read_text(f"{directory}/dev"), read_text(f"{directory}/dm/uuid") or ""
        if uuid.startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):  # Its table holds a key.
            targets = ["crypt"]
        else:
            targets = [target.kind for target in self._control.ask(number, table=True)]
        label = read_text(f"{directory}/dm/name") or name
        return Device(inode, number, label, uuid, sysfs.slaves(self._fs, name), frozenset(targets))

    def _classify(self) -> None:
        self.by_kind, self.unknown = {kind: [] for kind in _STORES}, {}
        above: dict[str, list[str]] = {}
        for name, device in self.all.items():
            if kind := self._kind(device):
                self.by_kind[kind].append(name)
            elif unknown := device.targets - _UNDERSTOOD:
                self.unknown[name] = ", ".join(sorted(unknown))
            for slave in device.slaves:
                above.setdefault(slave, []).append(name)
        self.thin_volumes = {
            pool: tuple(name for name in above.get(pool, ()) if self._is_thin(name, pool))
            for pool in self.by_kind[THIN_POOL]
        }

    def _kind(self, device: Device) -> str | None:
        """Without its table, a device is known by the names that LVM and multipathd give."""
        if device.uuid.startswith("mpath-"):  # With no paths left, its table may be `error`.
            return MULTIPATH
        if device.targets:
            return next((kind for kind in _STORES if device.targets == {kind}), None)
        below = [self.all[name].name for name in device.slaves if name in self.all]
        if device.name.endswith("-tpool") or any(name.endswith("_tdata") for name in below):
            return THIN_POOL
        has_images = any("_rimage_" in name for name in below)
        return RAID if has_images and "_rimage_" not in device.name else None

    def _is_thin(self, name: str, pool: str) -> bool:
        """LVM also maps the pool's own LV onto the pool."""
        device = self.all[name]
        if device.targets:
            return "thin" in device.targets
        return f"{device.name}-tpool" != self.all[pool].name
