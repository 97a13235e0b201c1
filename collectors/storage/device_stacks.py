"""How block devices are stacked on each other, from sysfs."""

import functools
import re
from collections.abc import Callable

from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_text
from vmtop.sample.disks import DiskLayout

_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
PARTITION = re.compile(r"(.*\d)p\d+|(.*\D)\d+")
ZVOL = re.compile(r"zd[0-9]+")


def read_layouts(fs: HostFs, numbers: dict[str, str]) -> dict[str, DiskLayout]:
    """`numbers` has the major:minor of every device, by name."""
    names = {number: name for name, number in numbers.items()}
    mount_table = functools.cache(lambda: mounts.read_mounts(fs.mounts))
    paths: dict[str, list[str]] = {}
    for name in numbers:
        if match := _NVME_PATH.fullmatch(name):
            paths.setdefault(match[1] + match[2], []).append(name)

    def loop_on(file: str) -> DiskLayout:
        node = mounts.device_node(file, fs) if file.startswith("/dev/") else None
        mount = None if node else mounts.mount_of(file, mount_table())
        holder = names.get(node or mounts.device_of(mount, fs) or "")
        volume = mount.number if mount else None
        return DiskLayout("loop", file, (holder,) if holder else (), volume=volume)

    layouts = {}
    for name in numbers:
        if name in paths:
            layouts[name] = DiskLayout("multipath", below=tuple(paths[name]))
        elif whole := _whole_disk(fs, name, numbers):
            layouts[name] = DiskLayout("partition", below=(whole,))
        else:
            layouts[name] = _layout(fs, name, loop_on)
    return layouts


def _directory(fs: HostFs, name: str) -> str:
    return f"{fs.sys}/block/{name.replace('/', '!')}"


def _whole_disk(fs: HostFs, name: str, known: dict[str, str]) -> str | None:
    match = PARTITION.fullmatch(name)
    whole = match and (match[1] or match[2])
    # /sys/block lists whole disks only.
    return whole if whole in known and not list_dir(_directory(fs, name)) else None


def _layout(fs: HostFs, name: str, loop_on: Callable[[str], DiskLayout]) -> DiskLayout:
    directory = _directory(fs, name)
    if file := read_text(f"{directory}/loop/backing_file"):
        return loop_on(file)
    below = tuple(sorted(each.replace("!", "/") for each in list_dir(f"{directory}/slaves")))
    if name.startswith("dm-"):
        label = read_text(f"{directory}/dm/name")
        uuid = read_text(f"{directory}/dm/uuid") or ""
        return DiskLayout("dm", label, below, uuid.startswith("mpath-"), uuid.startswith("LVM-"))
    if ZVOL.fullmatch(name):
        return DiskLayout("zvol", below=below)
    return DiskLayout("md" if re.fullmatch(r"md\d+|md_.*", name) else "disk", below=below)
