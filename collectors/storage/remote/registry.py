"""The collectors of network stores."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.storage.remote.disks import RemoteDiskCollector
from vmtop.collectors.storage.remote.filesystems import RemoteFilesystemCollector
from vmtop.collectors.storage.remote.nfs import NfsCollector
from vmtop.collectors.storage.remote.portals import PortalCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.vms import Server


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    nfs, disks = NfsCollector(fs, guests), RemoteDiskCollector(fs)

    def servers() -> frozenset[Server]:
        """No figure of an NFS export is missing without its sockets."""
        return disks.servers | nfs.servers if fs.shares_network else disks.servers

    return [nfs, RemoteFilesystemCollector(fs, guests), disks, PortalCollector(fs, servers)]
