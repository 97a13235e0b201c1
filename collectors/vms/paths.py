"""Follows the symbolic links in a path as a VM sees it, without accessing a store that may hang."""

import os
from typing import NamedTuple

from vmtop.collectors.storage.mounts import Mount, mount_of
from vmtop.collectors.system.hostfs import HostFs, read_link

MAX_STEPS = 256  # Ends a loop of links.
IN_MEMORY = ("devtmpfs", "tmpfs", "ramfs", "hugetlbfs", "rootfs")
# The host cannot run without these mounts, so vmtop does not outlive a hang of theirs anyway.
_SYSTEM_MOUNTS = ("/", "/var", "/var/lib")
_SYSTEM_KINDS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "overlay")


class Resolved(NamedTuple):
    path: str
    is_certain: bool  # Every part of the path was examined.


class PathResolver:
    """Works in the VM's mount namespace, in which libvirt and containers have their own /dev."""

    def __init__(self, fs: HostFs, process_dir: str, mounts: dict[str, Mount]) -> None:
        self._process_dir, self._mounts, self._is_own_root = process_dir, mounts, not fs.root
        self._root = f"{process_dir}/root" if read_link(f"{process_dir}/root") else fs.root

    def resolve(self, name: str) -> Resolved:
        """The part of a path that lies in a store is taken to have no links."""
        start = "/" if name.startswith("/") else read_link(f"{self._process_dir}/cwd")
        if start is None:
            return Resolved(name, False)
        path, pending = "/", os.path.join(start, name).split("/")[::-1]
        for _ in range(MAX_STEPS):
            if not pending:  # QEMU may have left the directory that a relative name started from.
                return Resolved(path, name.startswith("/"))
            step = os.path.normpath(os.path.join(path, pending.pop()))
            if not self._may_look_up(step):
                return Resolved(os.path.normpath(os.path.join(step, *pending[::-1])), False)
            if (target := read_link(self._root + step) if step != path else None) is None:
                path = step
            else:
                path = "/" if target.startswith("/") else path
                pending += target.split("/")[::-1]
        return Resolved(name, False)

    def _may_look_up(self, path: str) -> bool:
        if (mount := mount_of(path, self._mounts)) is None:
            return not self._is_own_root  # A copy of a host's files may list only some mounts.
        is_system = mount.point in _SYSTEM_MOUNTS and mount.kind in _SYSTEM_KINDS
        return is_system or mount.kind in IN_MEMORY
