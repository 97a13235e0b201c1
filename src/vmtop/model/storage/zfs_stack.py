"""Adds ZFS to the stack of block devices. sysfs shows nothing under a zvol or a dataset."""

import functools

from msgspec.structs import astuple, replace

from vmtop.sample.disks import Disk, DiskLayout, Disks
from vmtop.sample.pools import ZfsPool, ZfsPools


class PoolLayout(DiskLayout, frozen=True):
    """The layout of a device that lies in a ZFS pool, or that a pool lies on."""

    in_pool: str | None = None
    vdev_of: str | None = None
    volumes: tuple[str, ...] = ()  # The st_dev of each filesystem that lies on it.


def disks_of(pool: ZfsPool) -> tuple[str, ...]:
    vdevs = (vdev.device for vdev in pool.vdevs if vdev.device and vdev.role != "spare")
    return tuple(dict.fromkeys((*vdevs, *pool.files_on)))


def with_zfs(disks: Disks, zfs: ZfsPools) -> Disks:
    devices = dict(disks.devices)
    for name, pool in zfs.pools.items():
        below = tuple(each for each in disks_of(pool) if each in devices)
        for device in (*pool.zvols, *pool.loops):
            if disk := devices.get(device):
                layout = _in_pool(disk.layout, name, pool.zvols.get(device), below)
                devices[device] = Disk(disk.number, disk.counters, layout, disk.stall)
        for device in below:
            old = _extended((disk := devices[device]).layout)
            vdev_of = old.vdev_of if device in pool.files_on else name
            new = replace(old, vdev_of=vdev_of, volumes=old.volumes + pool.volumes)
            devices[device] = replace(disk, layout=new)
    return replace(disks, devices=devices)


@functools.lru_cache(maxsize=8192)
def _in_pool(old: DiskLayout, pool: str, dataset: str | None, below: tuple[str, ...]) -> PoolLayout:
    """Cached, so that a layout stays the same object from tick to tick."""
    label = dataset or old.label
    return replace(_extended(old), label=label, below=below or old.below, in_pool=pool)


def _extended(layout: DiskLayout) -> PoolLayout:
    if isinstance(layout, PoolLayout):
        return layout
    return PoolLayout(*astuple(layout))
