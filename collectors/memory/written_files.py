"""Finds the block devices to which a process writes through the page cache.

The links in fd/, fdinfo and mountinfo come from the kernel's memory, so a hung or flooded
filesystem does not block them. No file is opened or examined.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_link, to_number
from vmtop.collectors.vms.fds import read_fdinfo

MAX_FDS = 512
MOVED_SHARE = 1 / 8  # Of what it has dirtied. A file whose position moves less is a log.


class WrittenFile(NamedTuple):
    device: str | None  # None on a filesystem that has none.
    position: int
    may_be_data: bool  # False for standard output and for a file that is appended to.


def written_files(fs: HostFs, directory: str) -> dict[str, WrittenFile]:
    """By path."""
    found = dict(_open_for_writing(directory))
    table = mounts.read_mounts(directory) if found else {}
    table = table or (mounts.read_mounts(fs.mounts) if found else {})
    files = {}
    for path, (fd, flags, info) in found.items():
        if path.startswith("/dev/") and not path.startswith("/dev/shm/"):
            if (device := mounts.device_node(path, fs)) is None:
                continue
        else:
            mount = table.get(info.get("mnt_id", "")) or mounts.mount_of(path, table)
            device = mounts.device_of(mount, fs)
        may_be_data = fd > 2 and not flags & os.O_APPEND
        files[path] = WrittenFile(device, to_number(info.get("pos")) or 0, may_be_data)
    return files


def _open_for_writing(directory: str) -> Iterator[tuple[str, tuple[int, int, dict[str, str]]]]:
    for fd in filter(str.isdecimal, list_dir(f"{directory}/fd")[:MAX_FDS]):
        path = read_link(f"{directory}/fd/{fd}") or ""
        if path.startswith("/") and not path.startswith(("/proc/", "/sys/", "/memfd:")):
            info = read_fdinfo(directory, fd)
            octal = re.fullmatch(r"[0-7]{1,12}", info.get("flags", ""))
            flags = int(octal[0], 8) if octal else 0
            if flags & os.O_ACCMODE and not flags & os.O_DIRECT:
                yield path, (int(fd), flags, info)


def devices_of(
    before: Mapping[str, WrittenFile], after: Mapping[str, WrittenFile], dirtied_bytes: int
) -> tuple[str, ...] | None:
    """Where the bytes went, or None if no open file tells. pwrite and mmap move no position, so
    with those every data file's device is a candidate."""
    moved = Counter[str | None]()
    for path, file in after.items():
        moved[file.device] += abs(file.position - (before[path].position if path in before else 0))
    most = max(moved.values(), default=0)
    if most and most >= dirtied_bytes * MOVED_SHARE:
        devices = {device for device, size in moved.items() if 2 * size >= most}
    else:
        devices = {file.device for file in after.values() if file.may_be_data}
    return tuple(sorted(filter(None, devices))) if devices else None
