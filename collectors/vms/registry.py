"""The collectors of VMs' resources, health and endings."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.cgroup_io import CgroupIoCollector
from vmtop.collectors.vms.endings.collector import EndingsCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.open_files import OpenFilesCollector
from vmtop.collectors.vms.resources import ResourcesCollector
from vmtop.collectors.vms.spins import SpinCollector


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [
        ResourcesCollector(fs, guests),
        CgroupIoCollector(fs, guests),
        EndingsCollector(fs, guests),
        OpenFilesCollector(guests),
        SpinCollector(),
    ]
