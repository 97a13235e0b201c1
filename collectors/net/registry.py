"""The collectors of the network."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.net.arp import ArpCollector
from vmtop.collectors.net.bonds import BondsCollector
from vmtop.collectors.net.conntrack import ConntrackCollector
from vmtop.collectors.net.counters import NetdevCollector
from vmtop.collectors.net.fdb import FdbCollector
from vmtop.collectors.net.links import LinksCollector
from vmtop.collectors.net.ovsdb import OvsdbCollector
from vmtop.collectors.net.qdiscs import QdiscsCollector
from vmtop.collectors.net.routes import NeighboursCollector, RoutesCollector
from vmtop.collectors.net.softnet import SoftnetCollector
from vmtop.collectors.net.vswitchd import VswitchdCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [
        NetdevCollector(fs, guests),
        LinksCollector(fs),
        FdbCollector(fs),
        RoutesCollector(fs),
        NeighboursCollector(fs),
        QdiscsCollector(fs),
        BondsCollector(fs),
        OvsdbCollector(fs),
        VswitchdCollector(fs),
        ConntrackCollector(fs),
        SoftnetCollector(fs),
        ArpCollector(fs, guests),
    ]
