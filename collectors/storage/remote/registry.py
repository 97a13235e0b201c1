"""The collectors of network stores."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.storage.remote.disks import RemoteDiskCollector
from vmtop.collectors.storage.remote.filesystems import RemoteFilesystemCollector
from vmtop.collectors.storage.remote.nfs import NfsCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [
        NfsCollector(fs, guests),
        RemoteFilesystemCollector(fs, guests),
        RemoteDiskCollector(fs),
    ]
