"""Finds the mounted filesystems that have no block device, and names them."""

import posixpath
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.storage.mounts import Mount, read_mounts
from vmtop.collectors.storage.remote.values import parse_servers, server_at
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.remote_stores import Export

RESCAN_NS = 5 * 10**9
NFS_TYPES = ("nfs", "nfs4")
# These are listed even if no VM has an image on them.
_NETWORK = {*NFS_TYPES, "ceph", "cifs", "smb3", "lustre", "gpfs", "beegfs"}
# These are in memory, or on the host's own disks.
_LOCAL = {"tmpfs", "ramfs", "rootfs", "devtmpfs", "hugetlbfs", "overlay", "ecryptfs"}
_LOCAL |= {"zfs", "btrfs", "bcachefs", "proc", "sysfs", "cgroup", "cgroup2", "devpts", "bpf"}
_KINDS = {"nfs4": "nfs", "smb3": "cifs", "ceph": "cephfs", "ceph-fuse": "cephfs"}

_HOSTS = r"(?:\[[^\]/]*\]|[^/@\[\]])+?"
_SOURCES = (
    re.compile(r"[^/@]*@[^/.]*\.(?P<name>[^=]*)=(?P<path>/.*)"),  # CephFS: user@fsid.name=/path
    re.compile(r"(?:[\w#+-]+:)?//(?:.*@)?(?P<hosts>[^/@]+)(?P<path>/[^?]*)?(?:\?.*)?"),  # A URL.
    re.compile(rf"(?:\w+#)?(?:[^/]*@)?(?P<hosts>{_HOSTS}):(?P<path>/.*|[^:/@][^:@]*|)"),
    re.compile(r"(?P<path>/(?!dev/fuse$).*)"),
)


class Superblock(NamedTuple):
    export: Export
    mounts: tuple[Mount, ...]
    directory: str  # In /proc, of a process that sees these mounts.


def describe(mounts: list[Mount]) -> Export:
    """Mounts of one superblock may show different directories. It is named by their parent."""
    first, *others = map(_describe, mounts)
    paths = {each.path for each in (first, *others) if each.path and each.path.startswith("/")}
    return replace(first, path=posixpath.commonpath(paths)) if len(paths) > 1 else first


def _describe(mount: Mount) -> Export:
    kind = mount.kind.removeprefix("fuse.")
    if kind == "fuse" and mount.source == "ceph-fuse":
        kind = mount.source
    match = next(filter(None, (each.fullmatch(mount.source) for each in _SOURCES)), None)
    parts = match.groupdict() if match else {}
    hosts, path = parts.get("hosts") or "", parts.get("path") or None
    servers = parse_servers(hosts) or parse_servers(mount.option("mon_addr") or "", "/")
    if mount.kind.startswith("fuse") and ("=" in mount.source or (hosts and not servers)):
        servers, path = (), None  # A daemon may put anything there, such as its credentials.
    elif mount.kind == "lustre":  # Its servers are written address@network.
        servers, path = (), mount.source
    if name := parts.get("name") or mount.option("mds_namespace"):
        path = f"{name}:{path}"
    return Export(
        _KINDS.get(kind, kind),
        mount.point,
        servers,
        path,
        server_at(mount.option("addr"), mount.option("port")),
        mount.option("vers"),
    )


class SuperblockFinder:
    """Looks in the host's mount namespace, and in a VM's own for a filesystem that only it has."""

    def __init__(self, fs: HostFs, guests: Guests, wanted: Callable[[str], bool]) -> None:
        self._fs, self._guests, self._wanted = fs, guests, wanted
        self._guests_seen: tuple[Guest, ...] = ()
        self._users: dict[str, str] = {}  # The directory of one VM for each volume.
        self._found: dict[str, Superblock] = {}
        self._due_ns = 0

    def __call__(self) -> dict[str, Superblock]:
        """Returns them by device number."""
        if (guests := self._guests.all) is not self._guests_seen:
            self._guests_seen, users = guests, self._users_of(guests)
            if users != self._users:
                self._users, self._due_ns = users, 0
        if time.monotonic_ns() >= self._due_ns:
            found = self._scan(self._fs.mounts)
            for volume, directory in self._users.items():
                if volume not in found:
                    found = self._scan(directory) | found
            self._found, self._due_ns = found, time.monotonic_ns() + RESCAN_NS
        return self._found

    def _users_of(self, guests: tuple[Guest, ...]) -> dict[str, str]:
        return {
            image.volume: guest.directory
            for guest in guests
            for image in guest.vm.images.values()
            if image.volume and image.device is None and image.filesystem
            if image.filesystem not in _LOCAL and self._wanted(image.filesystem)
        }

    def _scan(self, directory: str) -> dict[str, Superblock]:
        by_volume: dict[str, list[Mount]] = {}
        for mount in read_mounts(directory).values():
            if (mount.kind in _NETWORK or mount.number in self._users) and self._wanted(mount.kind):
                by_volume.setdefault(mount.number, []).append(mount)
        return {
            volume: Superblock(describe(mounts), tuple(mounts), directory)
            for volume, mounts in by_volume.items()
        }
