"""Sums one VM's counters in a finished sample."""

from collections.abc import Callable
from typing import NamedTuple

from vmtop.sample.core import OK, STALE, Sample
from vmtop.sample.monitor import LIBVIRT, QMP, Monitor
from vmtop.sample.net import NETDEV, LinkCounters
from vmtop.sample.vms import Nic, Vm


class Total(NamedTuple):
    value: int
    time_ns: int


class Totals:
    def __init__(self, sample: Sample) -> None:
        readings = (sample.reading(source) for source in (QMP, LIBVIRT))
        self._monitors = [reading.data for reading in readings if reading.data]
        self._traffic = sample.reading(NETDEV)

    def monitor(self, key: str) -> Monitor | None:
        return next((each.vms[key] for each in self._monitors if key in each.vms), None)

    def requests(self, key: str) -> Total | None:
        """Reads, writes and flushes."""
        for monitors in self._monitors:
            if (monitor := monitors.vms.get(key)) and monitor.status == OK and monitor.io:
                count = sum(io.reads + io.writes + io.flushes for io in monitor.io.values())
                return Total(count, monitor.io_ns or monitors.checked_ns)
        return None

    def packets(self, vm: Vm) -> Total | None:
        """Those that the guest has sent. A macvtap counts from the guest's side."""
        return self._sum(vm, lambda nic, link: link.tx_packets if nic.macvtap else link.rx_packets)

    def net_bytes(self, vm: Vm) -> Total | None:
        return self._sum(vm, lambda _, link: link.rx_bytes + link.tx_bytes)

    def _sum(self, vm: Vm, count: Callable[[Nic, LinkCounters], int]) -> Total | None:
        reading = self._traffic
        if not vm.nics or reading.data is None or reading.status == STALE:
            return None
        links = reading.data.namespaces.get(vm.netns, {})
        if not links.keys() >= vm.nics.keys():
            return None
        return Total(sum(count(nic, links[name]) for name, nic in vm.nics.items()), reading.time_ns)
