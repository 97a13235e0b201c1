"""Filesystems other than NFS that have no block device. None of them is ever accessed."""

import time

from vmtop.collectors.base import RUN_AS_ROOT, Result, Unavailable
from vmtop.collectors.storage.remote import cifs
from vmtop.collectors.storage.remote.cephfs import CephClients
from vmtop.collectors.storage.remote.exports import NFS_TYPES, Superblock, SuperblockFinder
from vmtop.collectors.storage.remote.paced import PacedCollector
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes, to_number
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import DENIED, MISSING, PARTIAL, UNUSED
from vmtop.sample.remote_stores import REMOTE_FILESYSTEMS, RemoteFilesystem, RemoteFilesystems

_CONNECTIONS = "/fs/fuse/connections"


class RemoteFilesystemCollector(PacedCollector[RemoteFilesystems]):
    source = REMOTE_FILESYSTEMS
    is_often_absent = True

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._ceph = fs, CephClients(fs)
        self._volumes: dict[str, RemoteFilesystem] = {}
        self._find = SuperblockFinder(fs, guests, lambda kind: kind not in NFS_TYPES)

    def read_all(self) -> tuple[Result[RemoteFilesystems], int]:
        if not (found := self._find()):
            raise Unavailable(UNUSED, "no other network filesystem, and no image on FUSE")
        has_cifs = any(each.export.kind == "cifs" for each in found.values())
        shares = cifs.read_shares(self._fs) if has_cifs else {}
        volumes, problem = {}, None
        for volume, superblock in found.items():
            try:
                volumes[volume] = self._read(volume, found, shares)
            except Unavailable as error:
                volumes[volume], problem = RemoteFilesystem(superblock.export), problem or error
        self._volumes, data, time_ns = volumes, RemoteFilesystems(volumes), time.monotonic_ns()
        if problem:
            return Result(data, PARTIAL, problem.detail, problem.fix, time_ns), len(found)
        return Result(data, detail=f"filesystems: {len(found)}", time_ns=time_ns), len(found)

    def _read(
        self, volume: str, found: dict[str, Superblock], shares: dict[str, list[cifs.Share]]
    ) -> RemoteFilesystem:
        export, mount = found[volume].export, found[volume].mounts[0]
        if mount.kind == "ceph":
            return self._ceph.read(volume, found, self._volumes.get(volume))
        if export.kind == "cifs":
            return cifs.describe(export, mount.source, shares)
        if mount.kind.partition(".")[0] == "fuse":
            return RemoteFilesystem(export, waiting=self._fuse_waiting(volume))
        return RemoteFilesystem(export)

    def _fuse_waiting(self, volume: str) -> int | None:
        """An atomic counter. A connection is named by its device number, whose major is 0."""
        path = f"{self._fs.sys}{_CONNECTIONS}/{volume.partition(':')[2]}/waiting"
        try:
            return to_number(as_text(read_bytes(path)).strip())
        except PermissionError as error:
            raise Unavailable(DENIED, "FUSE's queues need root", RUN_AS_ROOT) from error
        except OSError as error:
            fix = f"mount -t fusectl fusectl /sys{_CONNECTIONS}"
            raise Unavailable(MISSING, f"/sys{_CONNECTIONS} lacks a connection", fix) from error
