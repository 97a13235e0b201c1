"""Runs in the nested host: prints one sample of its pools for each line of input.

The collectors are called in turn on one thread, so one that waited for a store would block it.
"""

import sys
import time

import msgspec

from vmtop.collectors.base import Unavailable
from vmtop.collectors.host.collector import HostCollector
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.storage.pools import registry
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import Reading, Sample


def start():
    fs, guests = HostFs(), Guests()
    first = DiscoveryCollector(fs, guests), HostCollector(fs), DiskstatsCollector(fs)
    return [*first, *registry.collectors(fs, guests)]


def read(collector, seq):
    try:
        found = collector.read()
    except Unavailable as error:
        return Reading(seq, time.monotonic_ns(), 0, error.status, error.detail)
    return Reading(seq, found.time_ns, 0, found.status, found.detail, found.fix, found.data)


if __name__ == "__main__":
    collectors = start()
    for seq, line in enumerate(sys.stdin, 1):
        if line.strip() == "restart":
            for collector in collectors:
                collector.close()
            collectors = start()
        readings = {each.source.name: read(each, seq) for each in collectors}
        sample = Sample(seq, time.monotonic_ns(), time.time_ns(), 1, "hv1", "", "UTC", 0, readings)
        print(msgspec.json.encode(sample).decode(), flush=True)
