"""Infers the current image of each of a VM's disks from the VM's open files.

The command line names the images that QEMU started with. A snapshot, a mirror or a new disk
changes them, and QEMU cannot be queried for them without accessing their storage.
"""

from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.vms.fds import read_fds
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.images import OpenFiles
from vmtop.sample.vms import Drive, is_on_the_network


class Disk(NamedTuple):
    configured: Drive
    node: str  # The name of its image's block node.
    is_file: bool  # Or a device. Otherwise QEMU itself connects to a storage server.
    is_replaced: bool  # That node is not the one that the disk was configured with.


class OpenImages:
    """Follows one VM. A disk's image is left unknown if more than one open file could be it."""

    def __init__(self) -> None:
        self._inferred: dict[str, str] = {}  # The open path, by node.
        self._nodes: set[str] | None = None
        self._paths: set[str] = set()  # Those that were open when the nodes last changed.

    def current_drives(
        self, guest: Guest, disks: dict[str, Disk], has_jobs: bool
    ) -> dict[str, Drive]:
        drives = {name: disk.configured for name, disk in disks.items()}
        if (fds := read_fds(guest.directory)) is None:
            return drives
        files = OpenFiles(guest.fs, guest.directory, fds, guest.config, guest.vm.open_as)
        nodes = {disk.node for disk in disks.values()}
        inferred = {n: p for n, p in self._inferred.items() if n in nodes and p in files.files}
        others = {name: disk for name, disk in disks.items() if disk.node not in inferred}
        matched = files.match(d.configured.file for d in others.values() if not d.is_replaced)
        free = [path for path in files.unnamed_images(matched) if path not in inferred.values()]
        writable = [path for path in free if files.files[path].writable]
        lost = {n: d for n, d in others.items() if not _is_found(d, files, matched, writable)}
        wanting = [disk.node for disk in lost.values() if disk.is_file]
        if self._nodes is not None:  # A new disk has the file that was opened with it.
            new = [path for path in free if path not in self._paths]
            new = [path for path in new if path in writable] or new
            inferred |= _only_pair([node for node in wanting if node not in self._nodes], new)
        if not has_jobs:  # A job's target is open too, and belongs to no disk.
            left = [path for path in writable if path not in inferred.values()]
            inferred |= _only_pair([node for node in wanting if node not in inferred], left)
        if nodes != self._nodes:
            self._nodes, self._paths = nodes, set(files.files)
        self._inferred = inferred
        for name, disk in disks.items():
            if disk.node in inferred or (name in lost and not _may_be_unchanged(disk, files)):
                file = inferred.get(disk.node)
                drives[name] = replace(disk.configured, file=file, format=None, remote=None)
        return drives


def _is_found(disk: Disk, files: OpenFiles, matched: dict[str, str], writable: list[str]) -> bool:
    """Whether the disk still has the image that it was configured with."""
    file = disk.configured.file
    if file is None or disk.is_replaced:
        return False
    if is_on_the_network(file):
        return not disk.is_file
    if (path := matched.get(file)) is None:
        return False
    # After a snapshot the file stays open, as the backing file.
    return bool(disk.configured.read_only or files.files[path].writable or not writable)


def _may_be_unchanged(disk: Disk, files: OpenFiles) -> bool:
    return not disk.is_replaced and files.may_be_a_link(disk.configured.file)


def _only_pair(nodes: list[str], paths: list[str]) -> dict[str, str]:
    return {nodes[0]: paths[0]} if len(nodes) == len(paths) == 1 else {}
