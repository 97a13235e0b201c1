"""The metrics of the kernel's CephFS clients, from debugfs.

`metrics` takes only spinlocks, and `status` and `client_options` take none. `osdc` briefly takes
locks that submitting a request needs, though nobody holds them while waiting for the cluster. It
is read only while nothing completes.
"""

import re
import time
from collections import Counter

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable
from vmtop.collectors.storage.mounts import Mount
from vmtop.collectors.storage.remote.exports import Superblock
from vmtop.collectors.system import kernelfs
from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_bytes, read_link
from vmtop.sample.core import DENIED, MISSING
from vmtop.sample.remote_stores import FilesystemIo, RemoteFilesystem

_ROW = re.compile(r"^(?:read|write)((?: +[0-9]{1,19}){4,5}) *$", re.MULTILINE)


class CephClients:
    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._found: dict[str, Superblock] = {}
        self._directories: dict[str, str] = {}
        self._refused = False

    def read(
        self, volume: str, found: dict[str, Superblock], last: RemoteFilesystem | None
    ) -> RemoteFilesystem:
        if found is not self._found:
            self._directories, self._found = self._match(found), found
        export = found[volume].export
        if (directory := self._directories.get(volume)) is None:
            raise Unavailable(MISSING, f"cannot tell which CephFS client serves {export.mount}")
        state = "blocklisted" if "blocklisted: true" in self._read(f"{directory}/status") else None
        if (io := self._read_io(directory)) is None:
            detail = f"debugfs has no metrics of {export.mount}"
            raise Unavailable(MISSING, detail, "Linux 5.16 or later")
        if not (last and last.io) or io.requests < last.io.requests:
            return RemoteFilesystem(export, state, io=io)
        if io.requests > last.io.requests:
            return RemoteFilesystem(export, state, io=io, completed_ns=time.monotonic_ns())
        match = re.match(r"REQUESTS ([0-9]{1,9}) ", self._read(f"{directory}/osdc"))
        waiting = int(match[1]) if match else None
        since_ns = (last.silent_since_ns or time.monotonic_ns()) if waiting else None
        return RemoteFilesystem(export, state, waiting, io, last.completed_ns, since_ns)

    def _read_io(self, directory: str) -> FilesystemIo | None:
        latencies = _rows(self._read(f"{directory}/metrics/latency"))
        sizes = _rows(self._read(f"{directory}/metrics/size"))
        if not latencies:
            return None
        return FilesystemIo(
            sum(row[0] for row in latencies) % 2**64,
            sum(row[-1] for row in sizes) % 2**64 if sizes else None,
            total_us=sum(row[0] * row[1] for row in latencies) % 2**64,
        )

    def _match(self, found: dict[str, Superblock]) -> dict[str, str]:
        """Nothing links a mount to its client but the cluster and the user that they share."""
        top = kernelfs.locate(self._fs, "debugfs", "/kernel/debug") + "/ceph"
        users = {}
        for name in list_dir(top):
            if read_link(f"{top}/{name}/bdi"):  # The clients of rbd have none.
                user = re.match(r"name=([^,\n]*)", self._read(f"{top}/{name}/client_options"))
                users[name] = user[1] if user else None
        candidates = {
            volume: [name for name, user in users.items() if _may_serve(name, user, each.mounts[0])]
            for volume, each in found.items()
            if each.mounts[0].kind == "ceph"
        }
        claims = Counter(name for names in candidates.values() for name in names)
        return {
            volume: f"{top}/{names[0]}"
            for volume, names in candidates.items()
            if len(names) == 1 == claims[names[0]]
        }

    def _read(self, path: str) -> str:
        """A locked-down kernel logs each refusal, so the first is the last."""
        try:
            if not self._refused:
                return as_text(read_bytes(path))
        except PermissionError:
            self._refused = True
        except OSError:
            return ""
        raise Unavailable(
            DENIED, "CephFS's metrics need root, and a kernel that is not locked down", RUN_AS_ROOT
        )


def _may_serve(client: str, user: str | None, mount: Mount) -> bool:
    in_source = re.match(r"[^/@]*@([0-9a-f-]+)\.", mount.source)
    fsid = mount.option("fsid") or (in_source[1] if in_source else "")
    # mount.ceph passes zeros if it does not know the cluster.
    return user == mount.option("name") and (client.startswith(fsid) or not fsid.strip("0-"))


def _rows(table: str) -> list[list[int]]:
    return [list(map(int, row.split())) for row in _ROW.findall(table)]
