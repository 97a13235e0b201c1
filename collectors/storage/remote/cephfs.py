"""The metrics of the kernel's CephFS clients, from debugfs.

`metrics` takes only spinlocks, and `status` and `client_options` take none. `osdc`, `mdsc` and
`mds_sessions` take the locks of the I/O path, and are not read.
"""

import re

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

    def read(self, volume: str, found: dict[str, Superblock]) -> RemoteFilesystem:
        if found is not self._found:
            self._directories, self._found = self._match(found), found
        export = found[volume].export
        if (directory := self._directories.get(volume)) is None:
            raise Unavailable(MISSING, f"cannot tell which CephFS client serves {export.mount}")
        blocklisted = "blocklisted: true" in self._read(f"{directory}/status")
        latencies = _rows(self._read(f"{directory}/metrics/latency"))
        sizes = _rows(self._read(f"{directory}/metrics/size"))
        io = FilesystemIo(
            sum(row[0] for row in latencies) % 2**64,
            sum(row[-1] for row in sizes) % 2**64 if sizes else None,
            total_us=sum(row[0] * row[1] for row in latencies) % 2**64,
        )
        state = "blocklisted" if blocklisted else None
        return RemoteFilesystem(export, state, io=io if latencies else None)

    def _match(self, found: dict[str, Superblock]) -> dict[str, str]:
        """Nothing links a mount to its client but the cluster and the user that they share."""
        top = kernelfs.locate(self._fs, "debugfs", "/kernel/debug") + "/ceph"
        users = {}
        for name in list_dir(top):
            if read_link(f"{top}/{name}/bdi"):  # The clients of rbd have none.
                options = Mount("", "", "", "", self._read(f"{top}/{name}/client_options").strip())
                users[name] = options.option("name")
        candidates = {
            volume: [name for name, user in users.items() if _may_serve(name, user, each.mounts[0])]
            for volume, each in found.items()
            if each.mounts[0].kind == "ceph"
        }
        return {
            volume: f"{top}/{names[0]}" for volume, names in candidates.items() if len(names) == 1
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
    return client.startswith(fsid) and user == mount.option("name")


def _rows(table: str) -> list[list[int]]:
    return [list(map(int, row.split())) for row in _ROW.findall(table)]
