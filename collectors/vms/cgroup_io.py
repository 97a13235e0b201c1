"""The disk counters of VMs that have no monitor, from the cgroups that they have to themselves."""

import re
from collections import Counter

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.collectors.vms import cgroups
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.own_cgroup import own_cgroup
from vmtop.formatting import name_some
from vmtop.sample.core import MISSING, PARTIAL, UNUSED
from vmtop.sample.resources import CGROUP_IO, CgroupIo, IoCounters
from vmtop.sample.vms import THREADS

_V1_REQUESTS, _V1_BYTES = (
    "blkio.throttle.io_serviced_recursive",
    "blkio.throttle.io_service_bytes_recursive",
)
_Counters = dict[str, IoCounters]


class CgroupIoCollector(BlockingCollector[CgroupIo]):
    source = CGROUP_IO
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._last: dict[str, tuple[int | None, _Counters | None]] = {}  # With the VM's CPU time.

    def read(self) -> Result[CgroupIo]:
        guests = [guest for guest in self._guests.all if guest.vm.no_monitor]
        if not guests:
            self._last = {}
            raise Unavailable(UNUSED, "no VM needs it")
        cgroups.clear_cache()
        self._last = {guest.key: self._read_if_awake(guest) for guest in guests}
        found = {key: each for key, (_, each) in self._last.items() if each is not None}
        if not (lacking := [guest.label for guest in guests if guest.key not in found]):
            return Result(CgroupIo(found), detail=f"VMs: {len(found)}")
        detail = f"{name_some(lacking)}: no cgroup counts the I/O of that VM alone"
        if not found:
            raise Unavailable(MISSING, detail)
        return Result(CgroupIo(found), PARTIAL, detail)

    def _read_if_awake(self, guest: Guest) -> tuple[int | None, _Counters | None]:
        process = self._guests.threads[guest.key].process
        cpu_ns = process.cpu_ns if process and self._fs.shares_pids else None
        last_ns, last = self._last.get(guest.key, (None, None))
        # The kernel writes back a VM's dirty pages while that sleeps.
        if cpu_ns is not None and cpu_ns == last_ns and not guest.vm.buffered_images:
            return cpu_ns, last
        counters = self._read_counters(guest)
        return cpu_ns, last if counters == last else counters

    def _read_counters(self, guest: Guest) -> _Counters | None:
        cgroup = cgroups.cgroup_of(self._fs, read_text(f"{guest.directory}/cgroup") or "", "blkio")
        if cgroup and cgroup.is_v2:
            own = own_cgroup(guest, cgroup, "io.stat")
            return parse_io_stat(own.read("io.stat")) if own else None
        # Version 1 does not charge the writeback of the page cache to anyone.
        own = None if guest.vm.buffered_images else own_cgroup(guest, cgroup, _V1_REQUESTS)
        return _parse_blkio(own.read(_V1_REQUESTS), own.read(_V1_BYTES)) if own else None


def parse_io_stat(text: str) -> _Counters:
    """A device that has had no I/O is listed without counters."""
    pattern = r"(\d+:\d+) rbytes=(\d{1,19}) wbytes=(\d{1,19}) rios=(\d{1,19}) wios=(\d{1,19})\b"
    return {
        device: IoCounters(int(reads), int(read_bytes), int(writes), int(write_bytes))
        for device, read_bytes, write_bytes, reads, writes in re.findall(pattern, text)
    }


def _parse_blkio(requests: str, sizes: str) -> _Counters:
    def totals(text: str) -> Counter[tuple[str, str]]:
        lines = re.findall(r"(?m)^(\d+:\d+) (Read|Write) (\d{1,19})$", text)
        return Counter({(device, kind): int(value) for device, kind, value in lines})

    count, size = totals(requests), totals(sizes)
    return {
        device: IoCounters(
            count[device, "Read"],
            size[device, "Read"],
            count[device, "Write"],
            size[device, "Write"],
        )
        for device, _ in count
    }
