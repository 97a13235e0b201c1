"""Device-mapper's thin pools, multipath devices and RAID, and the targets that are not understood.

Tables, and the status of multipath and raid targets, are printed from memory under spinlocks at
most. A thin pool's status waits for its metadata lock, which is held while a commit waits for the
disks, so a child asks for it. No other status is asked for: a thin volume's reads its metadata.
"""

import errno
import math
import os
import time
from typing import NamedTuple

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.storage.pools import dm_ioctl, dm_targets, sysfs
from vmtop.collectors.storage.pools.child_queries import Answer, ChildQueries, Query
from vmtop.collectors.system.hostfs import HostFs, open_file, read_text
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.pools import DM, Array, Leg, Mappings, Multipath, ThinPool, ThinStatus

THIN_POOL, MULTIPATH, RAID = "thin-pool", "multipath", "raid"
# These have no state of their own, or their pool has it.
_UNDERSTOOD = {THIN_POOL, MULTIPATH, RAID, "linear", "striped", "crypt", "zero", "thin"}
TABLES_EVERY_S = 30.0
MAX_HUNG_POOLS = 4
_WORKING_PATH = (None, "running", "live")


class _Device(NamedTuple):
    inode: int
    number: str | None
    name: str  # The mapper name.
    uuid: str
    slaves: list[str]
    kinds: frozenset[str]  # Of its targets. Empty if its table is not known.

    @property
    def title(self) -> str:
        is_lvm = self.uuid.startswith("LVM-") or (not self.uuid and self.name.endswith("-tpool"))
        return dm_targets.lvm_name(self.name) if is_lvm else self.name


class DmCollector(BlockingCollector[Mappings]):
    source = DM

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._list = fs, sysfs.DeviceList(fs, r"dm-[0-9]+")
        self._control_path = f"{fs.root}/dev/mapper/control"
        self._control: int | None = None
        self._problem = self._fix = ""
        self._inodes: dict[str, int] = {}
        self._scanned_s = -math.inf
        self._devices: dict[str, _Device] = {}
        self._by_kind: dict[str, list[str]] = {}
        self._thin_volumes: dict[str, tuple[str, ...]] = {}
        self._unknown: dict[str, str] = {}
        self._queries = ChildQueries(every_s=0, max_children=MAX_HUNG_POOLS)
        self._thin: dict[str, tuple[float, ThinStatus | None]] = {}
        self._was_suspended: set[str] = set()

    def read(self) -> Result[Mappings]:
        inodes = self._list.inodes()
        if inodes and self._control is None:  # Opening it without a device would load the module.
            self._open_control()
        all_due = time.monotonic() - self._scanned_s >= TABLES_EVERY_S
        if all_due or inodes is not self._inodes:
            self._scan(inodes, all_due)
        pools, multipaths, arrays = (self._by_kind[kind] for kind in (THIN_POOL, MULTIPATH, RAID))
        self._ask_thin_pools(pools)
        if not inodes:
            raise Unavailable(UNUSED, "the host has no device-mapper device")
        suspended = self._suspended([*pools, *multipaths, *arrays], all_due)
        mappings = Mappings(
            {name: self._thin_pool(name, name in suspended) for name in pools},
            {name: self._multipath(name, name in suspended) for name in multipaths},
            {name: self._array(name, name in suspended) for name in arrays},
            tuple(sorted(suspended.difference(pools, multipaths, arrays))),
            self._unknown,
            self._problem,
        )
        if self._problem:
            return Result(mappings, PARTIAL, self._problem, self._fix)
        counts = f"thin pools: {len(pools)}, multipath: {len(multipaths)}, RAID: {len(arrays)}"
        return Result(mappings, detail=counts)

    def _open_control(self) -> None:
        try:
            self._control = open_file(self._control_path)
        except OSError as error:
            self._refused(error)
        else:
            self._problem = self._fix = ""

    def _refused(self, error: OSError) -> None:
        self._problem = f"device-mapper's control device: {error.strerror}"
        self._fix = RUN_AS_ROOT if isinstance(error, PermissionError) else ""

    def _ask(self, number: str | None, table: bool = False) -> list[dm_ioctl.Target]:
        if self._control is None or number is None or self._problem:
            return []
        try:
            return dm_ioctl.ask(self._control, number, table)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.ENOTTY):
                self._refused(error)
            return []

    def _scan(self, inodes: dict[str, int], all_due: bool) -> None:
        """Reads the devices that are new, and at times all, because a table can be replaced."""
        if all_due:
            self._scanned_s, self._devices = time.monotonic(), {}
        known, is_new = self._devices, inodes is not self._inodes
        # LVM stacks a new device under an old one, as when it activates a pool's first volume.
        outdated = {name for kind in self._by_kind.values() for name in kind}
        self._devices = {
            name: old
            if (old := known.get(name))
            and old.inode == inode
            and old.kinds
            and name not in outdated
            else self._read_device(name, inode)
            for name, inode in inodes.items()
        }
        # A new device has no table for a moment, so look once more.
        unfinished = (
            is_new and not self._problem and not all(d.kinds for d in self._devices.values())
        )
        self._inodes = inodes
        if unfinished:
            self._scanned_s = time.monotonic() - TABLES_EVERY_S + sysfs.LIST_EVERY_S
        self._classify()

    def _read_device(self, name: str, inode: int) -> _Device:
        directory = f"{self._fs.sys}/block/{name}"
        number, uuid = read_text(f"{directory}/dev"), read_text(f"{directory}/dm/uuid") or ""
        if uuid.startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):  # Its table holds a key.
            kinds = ["crypt"]
        else:
            kinds = [target.kind for target in self._ask(number, table=True)]
        label = read_text(f"{directory}/dm/name") or name
        return _Device(inode, number, label, uuid, sysfs.slaves(self._fs, name), frozenset(kinds))

    def _classify(self) -> None:
        self._by_kind, self._unknown = {THIN_POOL: [], MULTIPATH: [], RAID: []}, {}
        above: dict[str, list[str]] = {}
        for name, device in self._devices.items():
            if kind := self._kind(device):
                self._by_kind[kind].append(name)
            elif unknown := device.kinds - _UNDERSTOOD:
                self._unknown[name] = ", ".join(sorted(unknown))
            for slave in device.slaves:
                above.setdefault(slave, []).append(name)
        self._thin_volumes = {
            pool: tuple(name for name in above.get(pool, ()) if self._is_thin(name, pool))
            for pool in self._by_kind[THIN_POOL]
        }

    def _kind(self, device: _Device) -> str | None:
        """Without its table, a device is known by the names that LVM and multipathd give."""
        if device.uuid.startswith("mpath-"):  # With no paths left, its table may be `error`.
            return MULTIPATH
        if device.kinds:
            return next((kind for kind in self._by_kind if device.kinds == {kind}), None)
        below = [self._devices[name].name for name in device.slaves if name in self._devices]
        if device.name.endswith("-tpool") or any(name.endswith("_tdata") for name in below):
            return THIN_POOL
        return (
            RAID
            if any("_rimage_" in name for name in below) and "_rimage_" not in device.name
            else None
        )

    def _is_thin(self, name: str, pool: str) -> bool:
        """LVM also maps the pool's own LV onto the pool."""
        device = self._devices[name]
        if device.kinds:
            return "thin" in device.kinds
        return f"{device.name}-tpool" != self._devices[pool].name

    def _suspended(self, watched: list[str], all_due: bool) -> set[str]:
        """The devices that were suspended in the last reading too. LVM suspends many briefly."""
        names = self._devices.keys() if all_due else self._was_suspended.union(watched)
        now = {n for n in names if read_text(f"{self._fs.sys}/block/{n}/dm/suspended") == "1"}
        lasting, self._was_suspended = now & self._was_suspended, now
        return lasting

    def _ask_thin_pools(self, pools: list[str]) -> None:
        queries = {}
        for name in pools:
            # The number may have gone to another device, whose status may not be safe to ask for.
            if (number := self._devices[name].number) and self._table(name, THIN_POOL) is not None:
                request = dm_ioctl.request(number)
                queries[name] = Query(self._control_path, dm_ioctl.TABLE_STATUS, request)
        now_s = time.monotonic()
        self._thin = {name: each for name, each in self._thin.items() if name in queries}
        for name, answer in self._queries.poll(queries).items():
            self._thin[name] = now_s, _thin_status(answer)

    def _table(self, name: str, kind: str) -> list[str] | None:
        return _words(self._ask(self._devices[name].number, table=True), kind)

    def _status(self, name: str, kind: str) -> list[str]:
        return _words(self._ask(self._devices[name].number), kind) or []

    def _thin_pool(self, name: str, suspended: bool) -> ThinPool:
        device, hangs = self._devices[name], self._queries.hangs(name)
        answered_s, status = self._thin.get(name, (-math.inf, None))
        return ThinPool(
            device.title,
            self._thin_volumes[name],
            self._thin_legs(name),
            sysfs.size_bytes(self._fs, name),
            None if hangs or time.monotonic() - answered_s > TABLES_EVERY_S else status,
            suspended,
            hangs,
        )

    def _thin_legs(self, name: str) -> tuple[Leg, ...]:
        if table := self._table(name, THIN_POOL):
            devices = (sysfs.name_of(self._fs, number) for number in table)
            return tuple(map(self._leg, devices, ("metadata", "data")))[::-1]
        legs = (self._leg(slave, "data") for slave in self._devices[name].slaves)
        return tuple(
            self._leg(leg.device, "metadata") if (leg.name or "").endswith("_tmeta") else leg
            for leg in legs
        )

    def _leg(self, device: str | None, role: str, state: str | None = None) -> Leg:
        known = self._devices.get(device or "")
        return Leg(device, state, role, known.title if known else None)

    def _multipath(self, name: str, suspended: bool) -> Multipath:
        table = self._table(name, MULTIPATH)
        try:
            found = dm_targets.multipath_paths(self._status(name, MULTIPATH) if table else [])
            paths = [self._path(sysfs.name_of(self._fs, n), state, f) for n, state, f in found]
        except ValueError:
            paths = [self._path(slave, None, None) for slave in sysfs.slaves(self._fs, name)]
        queues = None if table is None else "queue_if_no_path" in table
        size_bytes = sysfs.size_bytes(self._fs, name)
        return Multipath(self._devices[name].name, tuple(paths), size_bytes, queues, suspended)

    def _path(self, device: str | None, state: str | None, failures: int | None) -> Leg:
        """The driver knows of a lost link before dm does, which needs a request to fail."""
        below = read_text(f"{self._fs.sys}/block/{device}/device/state") if device else None
        return Leg(device, state if below in _WORKING_PATH else below, "path", errors=failures)

    def _array(self, name: str, suspended: bool) -> Array:
        device, table = self._devices[name], self._table(name, RAID)
        state, size_bytes = "suspended" if suspended else "active", sysfs.size_bytes(self._fs, name)
        try:
            images = dm_targets.raid_images(table or [])
            level, states, sync = dm_targets.raid_status(self._status(name, RAID))
            legs = [
                self._leg(number and sysfs.name_of(self._fs, number), "disk", each)
                for number, each in zip(images, states, strict=True)
            ]
        except ValueError:
            legs = [self._leg(slave, "disk") for slave in device.slaves]
            legs = [leg for leg in legs if "_rmeta_" not in (leg.name or "")]
            return Array(device.title, legs=tuple(legs), size_bytes=size_bytes)
        filled = tuple(slot for slot, each in enumerate(states) if each == "in_sync")
        missing = len(states) - len(filled)
        return Array(
            device.title, level, state, len(states), missing, tuple(legs), size_bytes, sync
        )

    def close(self) -> None:
        self._queries.close()
        if self._control is not None:
            os.close(self._control)
            self._control = None


def _words(targets: list[dm_ioctl.Target], kind: str) -> list[str] | None:
    """The line of a device that consists of one target of this kind."""
    return targets[0].words if [target.kind for target in targets] == [kind] else None


def _thin_status(answer: Answer) -> ThinStatus | None:
    if isinstance(answer, OSError):
        return None
    try:
        return dm_targets.thin_status(_words(dm_ioctl.parse_reply(answer) or [], THIN_POOL) or [])
    except ValueError:
        return None
