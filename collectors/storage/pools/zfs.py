"""ZFS pools: their state, their vdevs and what lies in them.

The `state` kstat takes no lock of the pool, and `txgs` only that of its own list. The rest needs an
ioctl, which waits for the pool's configuration lock while it holds the lock of all pools. On a pool
whose I/O hangs, that could block every zfs command and the opening of every zvol. So a child makes
the ioctl, and only for a pool that is seen to sync its transaction groups.
"""

import errno
import math
import re
import time

from msgspec.structs import replace

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result, Unavailable
from vmtop.collectors.storage import mounts, sysfs
from vmtop.collectors.storage.device_stacks import ZVOL
from vmtop.collectors.storage.pools import zfs_config, zfs_layout
from vmtop.collectors.storage.pools.child_queries import Answer, ChildQueries
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_text,
)
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.pools import UNKNOWN_POOL, ZFS, Leg, ZfsPool, ZfsPools
from vmtop.sample.vms import VMS

ASK_EVERY_S, LAYOUT_EVERY_S = 5.0, 30.0
REPORT_LASTS_S = 30.0
# By default a transaction group is due every 5 s, and a scrub keeps each one syncing that long.
ASKABLE_SYNC_S, LONG_SYNC_S = 5, 10
_WORKING = ("ONLINE", "DEGRADED")
_OPEN_VDEV = (*_WORKING, "AVAIL")  # The path of any other may name another disk by now.
_UNSYNCED = re.compile(
    r"^\d+ +(\d{1,20}) +([OQWS]) +(?:\d+ +){5}(\d{1,20}) +(\d{1,20}) +(\d{1,20}) ", re.MULTILINE
)


def syncing_s(txgs: str, now_ns: int) -> float | None:
    """How long the oldest closed transaction group has been syncing. None without a history."""
    if not (oldest := _UNSYNCED.search(txgs)):
        return None
    began_ns = sum(int(oldest[n]) for n in (1, 3, 4, 5))
    return 0 if oldest[2] == "O" else max(now_ns - began_ns, 0) / 1e9


class ZfsCollector(BlockingCollector[ZfsPools]):
    source = ZFS
    is_often_absent = True
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._kstats = f"{fs.proc}/spl/kstat/zfs"
        self._zvols = sysfs.DeviceList(fs, ZVOL.pattern)
        self._guests_seen: tuple[Guest, ...] = ()
        self._users: dict[str, str] = {}  # The /proc directory of one VM on each filesystem.
        self._basis: object = None
        self._layouts: dict[str, ZfsPool] = {}
        self._layouts_due_s = 0.0
        self._queries = ChildQueries(ASK_EVERY_S)
        self._output_bytes = zfs_config.FIRST_OUTPUT_BYTES
        self._reports: dict[str, tuple[float, ZfsPool]] = {}
        self._errors: dict[str, OSError] = {}

    def read(self) -> Result[ZfsPools]:
        states = self._states()
        basis = list(states), self._zvols.inodes(), self._volumes_in_use()
        if any(basis) and (basis != self._basis or time.monotonic() >= self._layouts_due_s):
            self._read_layouts(*basis, changed=basis != self._basis)
        self._basis = basis
        syncing = {name: self._syncing_s(name) for name in states}
        refusals = {name: _why_not_ask(state, syncing[name]) for name, state in states.items()}
        for name, (_, report) in self._reports.items():
            if report.state != states.get(name):
                self._queries.hurry(name)
        self._ask([name for name, why in refusals.items() if not why])
        for known in (self._reports, self._errors):
            for name in known.keys() - states.keys():
                del known[name]
        if not any(basis):
            raise Unavailable(UNUSED, "the host has no ZFS pool")
        pools = {
            name: self._pool(name, states.get(name), syncing.get(name), refusals.get(name, ""))
            for name in self._layouts
        }
        if problems := [f"{n or 'zvols'}: {p.problem}" for n, p in pools.items() if p.problem]:
            denied = any(isinstance(error, PermissionError) for error in self._errors.values())
            return Result(ZfsPools(pools), PARTIAL, "; ".join(problems[:3]), RUN_AS_ROOT * denied)
        return Result(ZfsPools(pools), detail=f"pools: {len(pools)}")

    def _states(self) -> dict[str, str]:
        names = (name for name in sorted(list_dir(self._kstats)) if not name.startswith("$"))
        states = {name: read_text(f"{self._kstats}/{name}/state") for name in names}
        return {as_text(name): state.split()[0] for name, state in states.items() if state}

    def _syncing_s(self, pool: str) -> float | None:
        txgs = read_text(f"{self._kstats}/{pool}/txgs") or ""
        return syncing_s(txgs, time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW))

    def _volumes_in_use(self) -> set[str]:
        if (guests := self._guests.all) is not self._guests_seen:
            self._guests_seen = guests
            self._users = {
                image.volume: guest.directory
                for guest in guests
                for image in guest.vm.images.values()
                if image.filesystem == "zfs" and image.volume
            }
        return set(self._users)

    def _read_layouts(
        self, imported: list[str], zvols: dict[str, int], in_use: set[str], changed: bool
    ) -> None:
        fs, table = self._fs, mounts.read_mounts(self._fs.mounts)
        volumes = zfs_layout.datasets(table)
        for volume in in_use:
            if volume not in volumes:  # It is mounted only in the VM's own namespace.
                volumes |= zfs_layout.datasets(mounts.read_mounts(self._users[volume]))
        datasets = zfs_layout.name_zvols(fs, zvols)
        # udev names a new zvol a moment after it appears.
        soon = changed and None in datasets.values()
        self._layouts_due_s = time.monotonic() + (sysfs.LIST_EVERY_S if soon else LAYOUT_EVERY_S)
        pools = {zvol: zfs_layout.pool_of(name) for zvol, name in datasets.items() if name}
        names = {*imported, *volumes.values(), *pools.values()}
        default = next(iter(names)) if len(names) == 1 else UNKNOWN_POOL
        pools = {zvol: pools.get(zvol, default) for zvol in zvols}
        names.update(pools.values())
        loops = list(zfs_layout.loop_volumes(fs, table))
        unreported = names - self._reports.keys() - {UNKNOWN_POOL}
        guids = {name: read_text(f"{self._kstats}/{name}/guid") for name in unreported}
        members = zfs_layout.labelled_members(fs, guids) if guids else {}
        only_disk = zfs_layout.only_disk(fs)
        self._layouts = {}
        for name in sorted(names):
            devices, origin = members.get(name), "udev"
            if not devices and only_disk:
                devices, origin = [only_disk], "only-disk"
            self._layouts[name] = ZfsPool(
                zvols={zvol: datasets[zvol] for zvol, pool in pools.items() if pool == name},
                loops=tuple(loop for loop, volume in loops if volumes.get(volume) == name),
                volumes=tuple(sorted(volume for volume, pool in volumes.items() if pool == name)),
                vdevs=tuple(map(Leg, devices or ())),
                vdevs_from=origin if devices else None,
            )

    def _ask(self, pools: list[str]) -> None:
        device = f"{self._fs.root}/dev/zfs"
        queries = {name: zfs_config.query(device, name, self._output_bytes) for name in pools}
        for name, answer in self._queries.poll(queries).items():
            try:
                self._reports[name] = time.monotonic(), self._report(answer)
                self._errors.pop(name, None)
            except OSError as error:
                self._errors[name] = error
                if error.errno == errno.ENOMEM:
                    self._output_bytes = min(self._output_bytes * 8, zfs_config.MAX_OUTPUT_BYTES)

    def _report(self, answer: Answer) -> ZfsPool:
        if isinstance(answer, OSError):
            raise answer
        try:
            report = zfs_config.parse_pool(answer)
        except ValueError as error:
            raise OSError(errno.EPROTO, "its report is not understood") from error
        vdevs = tuple(
            replace(vdev, device=zfs_layout.device_at(self._fs, vdev.name or ""))
            if vdev.state in _OPEN_VDEV
            else vdev
            for vdev in report.vdevs
        )
        files = [v.name for v in vdevs if v.name and not v.device and v.state in _WORKING]
        table = mounts.read_mounts(self._fs.mounts) if files else {}
        under = {zfs_layout.device_under(self._fs, file, table) for file in files}
        return replace(report, vdevs=vdevs, files_on=tuple(sorted(filter(None, under))))

    def _pool(self, name: str, state: str | None, syncing: float | None, refusal: str) -> ZfsPool:
        layout = self._layouts[name]
        long_sync_s = int(syncing) if syncing and syncing >= LONG_SYNC_S else None
        reported_s, report = self._reports.get(name, (-math.inf, layout))
        pool = replace(
            report,
            state=state,
            zvols=layout.zvols,
            loops=layout.loops,
            volumes=layout.volumes,
            vdevs_from=layout.vdevs_from if report is layout else "kernel",
            syncing_s=long_sync_s,
        )
        if report.state == state and time.monotonic() - reported_s <= REPORT_LASTS_S:
            return pool
        # Which disks it has is still known, and nothing else.
        return replace(
            pool,
            vdevs=tuple(replace(vdev, state=None, errors=None) for vdev in pool.vdevs),
            allocated_bytes=None,
            data_errors=None,
            scan=None,
            problem=refusal or self._problem(name, state),
        )

    def _problem(self, name: str, state: str | None) -> str:
        if name == UNKNOWN_POOL:
            return "neither /dev/zvol nor udev names the pool"
        if state is None:
            return "/proc/spl/kstat/zfs has no state for it"
        if any(map(self._queries.hangs, self._layouts)):
            return "ZFS does not answer"
        error = self._errors.get(name)
        return f"ZFS's control device: {error.strerror}" if error else "no report from ZFS yet"

    def close(self) -> None:
        self._queries.close()


def _why_not_ask(state: str, syncing: float | None) -> str:
    if state not in _WORKING:
        return f"ZFS is not asked about a pool that is {state}"
    if syncing is None:
        return "ZFS is not asked about a pool without a history of txgs (zfs_txg_history)"
    return "ZFS is not asked about a pool whose sync is slow" if syncing >= ASKABLE_SYNC_S else ""
