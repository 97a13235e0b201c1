"""The collectors of memory."""

from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.memory.collector import MemoryCollector
from vmtop.collectors.memory.writers import WritersCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.guest import Guests


def collectors(fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    return [MemoryCollector(fs, guests), WritersCollector(fs, guests)]
