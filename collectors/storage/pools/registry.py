"""The collectors of pools and arrays."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.storage.pools.dm import DmCollector
from vmtop.collectors.storage.pools.md import MdCollector
from vmtop.collectors.storage.pools.zfs import ZfsCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [ZfsCollector(fs, guests), DmCollector(fs), MdCollector(fs)]
