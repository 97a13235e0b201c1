"""Which file each disk of a VM is now, told from its open files.

The command line names the images that QEMU started with. A snapshot, a mirror or a new disk
changes them, and QEMU cannot be asked without touching their storage.
"""

import os
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.vms import fds
from vmtop.collectors.vms.guest import Guest
from vmtop.sample.vms import Drive, is_on_the_network


class Disk(NamedTuple):
    configured: Drive
    is_file: bool  # Or a device. Otherwise QEMU itself speaks to a server.
    is_replaced: bool  # Its top node has changed while vmtop watched.


def _open_as(file: str | None, files: dict[str, bool]) -> list[str]:
    """The command line may have a relative name. Links are resolved only in /dev, which is in
    memory."""
    if file is None:
        return []
    path = os.path.realpath(file) if file.startswith("/dev/") else file
    if path in files:
        return [path]
    return [each for each in files if os.path.basename(each) == os.path.basename(file)]


def _has_moved(disk: Disk, files: dict[str, bool], has_spare: bool) -> bool:
    file = disk.configured.file
    if file is None or disk.is_replaced or disk.is_file == is_on_the_network(file):
        return True
    if not disk.is_file:
        return False
    if paths := _open_as(file, files):  # After a snapshot it stays open, as the backing file.
        return has_spare and not disk.configured.read_only and not any(files[p] for p in paths)
    return not has_spare  # With a spare file, the name may be a link to that.


def current_drives(guest: Guest, disks: dict[str, Disk]) -> dict[str, Drive]:
    """The image is unknown where the open files allow more than one answer."""
    files = fds.open_images(guest.directory, guest.config.memory_paths)
    if files is None:
        return {name: disk.configured for name, disk in disks.items()}
    started_with = (disk.configured.file for disk in disks.values())
    claimed = {path for file in started_with for path in _open_as(file, files)}
    spare = [path for path, writable in files.items() if writable and path not in claimed]
    moved = [name for name, disk in disks.items() if _has_moved(disk, files, bool(spare))]
    unplaced = [
        name
        for name, disk in disks.items()
        if disk.is_file and (name in moved or not _open_as(disk.configured.file, files))
    ]
    drives = {name: disk.configured for name, disk in disks.items()}
    for name in moved:
        drives[name] = replace(drives[name], file=None, format=None)
    if len(unplaced) == len(spare) == 1:
        drives[unplaced[0]] = replace(drives[unplaced[0]], file=spare[0], format=None)
    return drives
