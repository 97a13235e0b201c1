"""The collectors of pools and arrays."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return []
