"""The collectors of stores."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.storage.btrfs import BtrfsCollector
from vmtop.collectors.storage.pools import registry as pools
from vmtop.collectors.storage.remote import registry as remote
from vmtop.collectors.storage.sockets.collector import SocketsCollector
from vmtop.collectors.storage.space import SpaceCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [
        SpaceCollector(fs, guests),
        SocketsCollector(fs, guests),
        BtrfsCollector(fs),
        *pools.collectors(fs, guests),
        *remote.collectors(fs, guests),
    ]
