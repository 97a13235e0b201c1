"""Device-mapper's thin pools, multipath devices and RAID, and the targets that are not understood.

Tables, and the status of multipath and raid targets, are printed from memory under spinlocks at
most. A thin pool's status waits for its metadata lock, which is held while a commit waits for the
disks, so a child asks for it. No other status is asked for: a thin volume's reads its metadata.
"""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.pools import dm_ioctl, dm_targets
from vmtop.collectors.storage.pools.child_queries import Answer, ChildQueries, Query
from vmtop.collectors.storage.pools.dm_devices import MULTIPATH, RAID, THIN_POOL, DmDevices
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.pools import DM, Array, Leg, Mappings, Multipath, ThinPool, ThinStatus

T = TypeVar("T")

MAX_HUNG_POOLS = 4
STATUS_LASTS_S = 30.0
READS_PER_TICK = 32
_WORKING_PATH = (None, "running", "live")


class _InTurn(Generic[T]):
    """Reads a few devices in each tick, because a host may have one for each VM.

    If one has changed, it reads all: the loss of a link or a disk affects many.
    """

    def __init__(self, read: Callable[[str], T]) -> None:
        self._read = read
        self._found: dict[str, T] = {}
        self._next = 0

    def __call__(self, names: list[str]) -> dict[str, T]:
        start = self._next if self._next < len(names) else 0
        self._next = start + READS_PER_TICK
        known, new = self._found, {name: self._read(name) for name in names[start : self._next]}
        changed = any(known.get(name, each) != each for name, each in new.items())
        known = new if changed else new | known
        self._found = {name: known.get(name) or self._read(name) for name in names}
        return self._found


class DmCollector(BlockingCollector[Mappings]):
    source = DM
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._control = fs, dm_ioctl.Control(f"{fs.root}/dev/mapper/control")
        self._devices = DmDevices(fs, self._control)
        self._multipaths, self._arrays = _InTurn(self._multipath), _InTurn(self._array)
        self._queries = ChildQueries(every_s=0, max_children=MAX_HUNG_POOLS)
        self._statuses: dict[str, tuple[float, ThinStatus | None]] = {}
        self._was_suspended: set[str] = set()

    def read(self) -> Result[Mappings]:
        devices, read_all = self._devices, self._devices.refresh()
        tables = {name: self._line(name, THIN_POOL, True) for name in devices.by_kind[THIN_POOL]}
        # Only while its table is a pool's: the number may have gone to another device.
        self._ask_thin_pools([name for name, table in tables.items() if table])
        if not devices.all:
            raise Unavailable(UNUSED, "the host has no device-mapper device")
        multipaths = self._multipaths(devices.by_kind[MULTIPATH])
        arrays = self._arrays(devices.by_kind[RAID])
        watched = [*tables, *[*multipaths, *arrays][:READS_PER_TICK]]
        mappings = Mappings(
            {name: self._thin_pool(name, table) for name, table in tables.items()},
            multipaths,
            arrays,
            self._suspended(list(devices.all) if read_all else watched),
            devices.unknown,
            self._control.problem,
        )
        if self._control.problem:
            return Result(mappings, PARTIAL, self._control.problem, self._control.fix)
        counts = f"thin pools: {len(tables)}, multipath: {len(multipaths)}, RAID: {len(arrays)}"
        return Result(mappings, detail=counts)

    def _suspended(self, watched: list[str]) -> tuple[str, ...]:
        """The devices that were suspended in the last reading too. LVM suspends many briefly."""
        names = self._was_suspended.union(watched)
        now = {n for n in names if read_text(f"{self._fs.sys}/block/{n}/dm/suspended") == "1"}
        lasting, self._was_suspended = now & self._was_suspended, now
        return tuple(sorted(lasting))

    def _line(self, name: str, kind: str, table: bool = False) -> list[str]:
        return _words(self._control.ask(self._devices.all[name].number, table), kind)

    def _ask_thin_pools(self, pools: list[str]) -> None:
        queries = {
            name: Query(self._control.path, dm_ioctl.TABLE_STATUS, dm_ioctl.request(number))
            for name in pools
            if (number := self._devices.all[name].number)
        }
        now_s = time.monotonic()
        self._statuses = {
            name: (answered_s, status)
            for name, (answered_s, status) in self._statuses.items()
            if name in queries and now_s - answered_s < STATUS_LASTS_S
        }
        for name, answer in self._queries.poll(queries).items():
            self._statuses[name] = now_s, _thin_status(answer)

    def _thin_pool(self, name: str, table: list[str]) -> ThinPool:
        device, hangs = self._devices.all[name], self._queries.hangs(name)
        if table:
            metadata, data = (sysfs.name_of(self._fs, number) for number in table[:2])
            legs = [self._leg(data, "data"), self._leg(metadata, "metadata")]
        else:
            legs = [self._leg(slave, "data") for slave in device.slaves]
            legs = [replace(x, role="metadata") if "_tmeta" in (x.name or "") else x for x in legs]
        return ThinPool(
            device.title,
            self._devices.thin_volumes[name],
            tuple(legs),
            sysfs.size_bytes(self._fs, name),
            None if hangs else self._statuses.get(name, (0, None))[1],
            hangs,
        )

    def _leg(self, device: str | None, role: str, state: str | None = None) -> Leg:
        known = self._devices.all.get(device or "")
        return Leg(device, state, role, known.title if known else None)

    def _multipath(self, name: str) -> Multipath:
        table = self._line(name, MULTIPATH, table=True)
        try:
            found = dm_targets.multipath_paths(table and self._line(name, MULTIPATH))
            paths = [self._path(sysfs.name_of(self._fs, n), state, f) for n, state, f in found]
        except ValueError:
            paths = [self._path(slave, None, None) for slave in sysfs.slaves(self._fs, name)]
        queues = "queue_if_no_path" in table if table else None
        size_bytes = sysfs.size_bytes(self._fs, name)
        return Multipath(self._devices.all[name].name, tuple(paths), size_bytes, queues)

    def _path(self, device: str | None, state: str | None, failures: int | None) -> Leg:
        """The driver knows of a lost link before dm does, which needs a request to fail."""
        below = read_text(f"{self._fs.sys}/block/{device}/device/state") if device else None
        return Leg(device, state if below in _WORKING_PATH else below, "path", errors=failures)

    def _array(self, name: str) -> Array:
        device, size_bytes = self._devices.all[name], sysfs.size_bytes(self._fs, name)
        try:
            images = dm_targets.raid_images(self._line(name, RAID, table=True))
            level, states, sync = dm_targets.raid_status(self._line(name, RAID))
            legs = [
                self._leg(number and sysfs.name_of(self._fs, number), "disk", state)
                for number, state in zip(images, states, strict=True)
            ]
        except ValueError:
            legs = [self._leg(slave, "disk") for slave in device.slaves]
            legs = [leg for leg in legs if "_rmeta_" not in (leg.name or "")]
            return Array(device.title, legs=tuple(legs), size_bytes=size_bytes)
        missing = sum(state != "in_sync" for state in states)
        return Array(
            device.title, level, "active", len(states), missing, tuple(legs), size_bytes, sync
        )

    def close(self) -> None:
        self._queries.close()
        self._control.close()


def _words(targets: list[dm_ioctl.Target], kind: str) -> list[str]:
    """The line of a device that consists of one target of this kind, or nothing."""
    return targets[0].words if [target.kind for target in targets] == [kind] else []


def _thin_status(answer: Answer) -> ThinStatus | None:
    if isinstance(answer, OSError):
        return None
    try:
        return dm_targets.thin_status(_words(dm_ioctl.parse_reply(answer) or [], THIN_POOL))
    except ValueError:
        return None
