"""The collectors of VMs' resources."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.cgroup_io import CgroupIoCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.resources import ResourcesCollector


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [ResourcesCollector(fs, guests), CgroupIoCollector(fs, guests)]
