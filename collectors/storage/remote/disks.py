"""Block devices that the kernel reaches over a network: iSCSI, FC, NVMe-oF, rbd and NBD."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.base import Result, Unavailable
from vmtop.collectors.storage import sysfs
from vmtop.collectors.storage.remote import nvme, rbd, scsi
from vmtop.collectors.storage.remote.completions import Completions
from vmtop.collectors.storage.remote.paced import PacedCollector
from vmtop.collectors.system.hostfs import HostFs, read_number, read_text, to_number
from vmtop.sample.core import UNUSED
from vmtop.sample.remote_stores import REMOTE_DISKS, DiskPath, RemoteDisk, RemoteDisks
from vmtop.sample.vms import Server

RESCAN_NS = 30 * 10**9


class _Listing(NamedTuple):
    """What must change for the topology to change. A new device has a new inode."""

    devices: frozenset[tuple[str, int]]
    connected_nbds: tuple[str, ...]


class RemoteDiskCollector(PacedCollector[RemoteDisks]):
    """Reads the topology when the block devices change, and the state of each path every time."""

    source = REMOTE_DISKS
    is_often_absent = True

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._listing: _Listing | None = None
        self._scans_due_ns: list[int] = []
        self._disks: list[RemoteDisk] = []
        self._completions = Completions()
        self.servers: frozenset[Server] = frozenset()  # Of all paths. Any thread may read it.

    def read_all(self) -> tuple[Result[RemoteDisks], int]:
        self._scan_if_due()
        if not self._disks:
            raise Unavailable(UNUSED, "no iSCSI, Fibre Channel, NVMe-oF, rbd or NBD device")
        time_ns = time.monotonic_ns()
        self._completions.advance(
            {d.devices[0]: self._completed(d.devices[0]) for d in self._disks if not d.paths},
            time_ns,
        )
        self._disks = [self._refreshed(disk) for disk in self._disks]
        data = RemoteDisks({disk.devices[0]: disk for disk in self._disks})
        result = Result(data, detail=f"disks: {len(self._disks)}", time_ns=time_ns)
        return result, sum(len(disk.paths) or 1 for disk in self._disks)

    def _scan_if_due(self) -> None:
        now_ns, listing = time.monotonic_ns(), self._list()
        if listing != self._listing:
            # A device is listed before all its attributes exist, so it is read once more.
            self._listing, self._scans_due_ns = listing, [now_ns, now_ns + 1]
        if now_ns >= self._scans_due_ns[0]:
            self._scans_due_ns = self._scans_due_ns[1:] or [now_ns + RESCAN_NS]
            self._disks = [
                *scsi.find_iscsi_luns(self._fs),
                *scsi.find_fc_luns(self._fs),
                *nvme.find_namespaces(self._fs),
                *rbd.find_images(self._fs),
                *self._nbds(listing),
            ]
            paths = (path for disk in self._disks for path in disk.paths)
            self.servers = frozenset(path.server for path in paths if path.server)

    def _list(self) -> _Listing:
        top, devices = f"{self._fs.sys}/block", frozenset[tuple[str, int]]()
        with contextlib.suppress(FileNotFoundError), os.scandir(top) as entries:
            devices = frozenset((entry.name, entry.inode()) for entry in entries)
        nbds = sorted(name for name, _ in devices if name.startswith("nbd"))
        return _Listing(devices, tuple(n for n in nbds if read_number(f"{top}/{n}/pid")))

    def _nbds(self, listing: _Listing) -> Iterator[RemoteDisk]:
        """The kernel is handed a socket, and is told neither the server nor the export."""
        for name in listing.connected_nbds:
            backend = read_text(f"{self._fs.sys}/block/{name}/backend") or None
            yield RemoteDisk(
                "nbd", (name,), image=backend, size_bytes=sysfs.size_bytes(self._fs, name)
            )

    def _refreshed(self, disk: RemoteDisk) -> RemoteDisk:
        paths = tuple(self._read_path(disk.protocol, path) for path in disk.paths)
        completed_ns = self._completions.last_ns(disk.devices[0])
        if (paths, completed_ns) == (disk.paths, disk.completed_ns):
            return disk
        return replace(disk, paths=paths, completed_ns=completed_ns)

    def _completed(self, device: str) -> int | None:
        words = (read_text(f"{self._fs.sys}/block/{device}/stat") or "").split()
        reads, writes = map(to_number, (words[0], words[4]) if len(words) > 4 else ("", ""))
        return None if reads is None or writes is None else reads + writes

    def _read_path(self, protocol: str, path: DiskPath) -> DiskPath:
        if protocol == "nvme-of":
            return nvme.read_path(self._fs, path)
        return scsi.read_path(self._fs, protocol, path)
