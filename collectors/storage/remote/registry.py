"""The collectors of network stores."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.storage.remote.disks import RemoteDiskCollector
from vmtop.collectors.storage.remote.filesystems import RemoteFilesystemCollector
from vmtop.collectors.storage.remote.nfs import NfsCollector
from vmtop.collectors.storage.remote.portals import PortalCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    disks = RemoteDiskCollector(fs)
    return [
        NfsCollector(fs, guests),
        RemoteFilesystemCollector(fs, guests),
        disks,
        PortalCollector(fs, lambda: disks.servers),
    ]
