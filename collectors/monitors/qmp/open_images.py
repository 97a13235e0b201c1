"""Infers the current image of each of a VM's disks from the VM's open files.

The command line names the images that QEMU started with. A snapshot, a mirror or a new disk
changes them, and QEMU cannot be queried for them without accessing their storage.
"""

import os
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.vms import fds
from vmtop.collectors.vms.guest import Guest
from vmtop.sample.vms import Drive, is_on_the_network


class Disk(NamedTuple):
    configured: Drive
    is_file: bool  # Or a device. Otherwise QEMU itself connects to a storage server.
    is_replaced: bool  # Its top node has changed since vmtop first saw it.


def _open_as(file: str | None, files: dict[str, bool]) -> list[str]:
    """Returns the open paths that may be `file`, whose name may be relative. Symlinks are resolved
    only in /dev, which is in memory."""
    if file is None:
        return []
    path = os.path.realpath(file) if file.startswith("/dev/") else file
    if path in files:
        return [path]
    return [each for each in files if os.path.basename(each) == os.path.basename(file)]


def _has_moved(disk: Disk, files: dict[str, bool], has_unclaimed: bool) -> bool:
    file = disk.configured.file
    if file is None or disk.is_replaced or disk.is_file == is_on_the_network(file):
        return True
    if not disk.is_file:
        return False
    if paths := _open_as(file, files):  # After a snapshot it stays open, as the backing file.
        return has_unclaimed and not disk.configured.read_only and not any(files[p] for p in paths)
    return not has_unclaimed  # The name may be a symlink to an open file that no disk claims.


def current_drives(guest: Guest, disks: dict[str, Disk]) -> dict[str, Drive]:
    """A disk's image is left unknown if more than one open file could be it."""
    files = fds.open_images(guest.directory, guest.config.memory_paths)
    if files is None:
        return {name: disk.configured for name, disk in disks.items()}
    started_with = (disk.configured.file for disk in disks.values())
    claimed = {path for file in started_with for path in _open_as(file, files)}
    unclaimed = [path for path, writable in files.items() if writable and path not in claimed]
    moved = [name for name, disk in disks.items() if _has_moved(disk, files, bool(unclaimed))]
    unmatched = [
        name
        for name, disk in disks.items()
        if disk.is_file and (name in moved or not _open_as(disk.configured.file, files))
    ]
    drives = {name: disk.configured for name, disk in disks.items()}
    for name in moved:
        drives[name] = replace(drives[name], file=None, format=None)
    if len(unmatched) == len(unclaimed) == 1:
        drives[unmatched[0]] = replace(drives[unmatched[0]], file=unclaimed[0], format=None)
    return drives
