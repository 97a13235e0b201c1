"""The collectors of the network."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.net.counters import NetdevCollector
from vmtop.collectors.net.fdb import FdbCollector
from vmtop.collectors.net.links import LinksCollector
from vmtop.collectors.net.routes import NeighboursCollector, RoutesCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [
        NetdevCollector(fs, guests),
        LinksCollector(fs),
        FdbCollector(fs),
        RoutesCollector(fs),
        NeighboursCollector(fs),
    ]
