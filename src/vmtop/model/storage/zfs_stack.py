"""Adds ZFS to the stack of block devices. sysfs shows nothing under a zvol or a dataset."""

from msgspec.structs import astuple, replace

from vmtop.sample.disks import DiskLayout, Disks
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
                old = _extended(disk.layout)
                label = pool.zvols.get(device, old.label)
                new = replace(old, label=label, below=below or old.below, in_pool=name)
                devices[device] = replace(disk, layout=new)
        for device in below:
            old = _extended((disk := devices[device]).layout)
            vdev_of = old.vdev_of if device in pool.files_on else name
            new = replace(old, vdev_of=vdev_of, volumes=old.volumes + pool.volumes)
            devices[device] = replace(disk, layout=new)
    return replace(disks, devices=devices)


def _extended(layout: DiskLayout) -> PoolLayout:
    if isinstance(layout, PoolLayout):
        return layout
    return PoolLayout(*astuple(layout))
