"""CPU, memory and pressure of the whole host."""

import os
import re
import time
import warnings

import psutil

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import PARTIAL
from vmtop.sample.host import HOST, Arc, CpuTimes, Host

# psutil warns about each line that meminfo lacks. vmtop uses none of those lines.
warnings.filterwarnings("ignore", ".*couldn't be determined", RuntimeWarning)
_SWAP = re.compile(r"Swap(Total|Free):\s*(\d+)")
_ARC_FIELDS = ("size", "c", "c_min", "c_max", "hits", "misses", "iohits")  # In the order of `Arc`.
_ARC = re.compile(rf"\n({'|'.join(_ARC_FIELDS)}) +\d +(\d{{1,19}})\b")


class HostCollector(BlockingCollector[Host]):
    source = HOST

    def __init__(self, fs: HostFs, viewer_pid: int | None = None) -> None:
        self._fs, self._viewer_pid = fs, viewer_pid
        self._idle_ms = 0

    def read(self) -> Result[Host]:
        memory, swap = psutil.virtual_memory(), self._swap()
        load = read_text(f"{self._fs.proc}/loadavg")
        uptime = read_text(f"{self._fs.proc}/uptime")
        cpus = psutil.cpu_times(percpu=True)
        times, idle_before_ms = cpu_times_of(psutil.cpu_times()), self._idle_ms
        self._idle_ms = times.idle_ms + times.iowait_ms
        host = Host(
            cpus=len(cpus),
            cpu=times,
            memory_bytes=memory.total,
            available_bytes=memory.available,
            swap_bytes=swap["Total"],
            swap_used_bytes=swap["Total"] - swap["Free"],
            stalled_us=self._pressure(),
            load=float(load.split()[0]) if load else None,
            has_kvm=os.path.exists(f"{self._fs.sys}/class/misc/kvm"),
            uptime_ms=round(float(uptime.split()[0]) * 1000) if uptime else None,
            own_ns=self._own_ns(),
            idle_fell=self._idle_ms < idle_before_ms,
            arc=self._arc(),
        )
        if not host.stalled_us:
            return Result(host, PARTIAL, "the kernel keeps no pressure figures", "boot with psi=1")
        return Result(host, detail="CPU, memory and pressure")

    def _swap(self) -> dict[str, int]:
        """Reads meminfo directly, because psutil would parse all of vmstat too."""
        found = _SWAP.findall(read_text(f"{self._fs.proc}/meminfo") or "")
        return {name: int(kib) * 1024 for name, kib in found}

    def _arc(self) -> Arc | None:
        """Reading arcstats sums counters, and takes no lock of any pool."""
        text = read_text(f"{self._fs.proc}/spl/kstat/zfs/arcstats")
        found = {name: int(value) for name, value in _ARC.findall(f"\n{text}")} if text else {}
        if "size" not in found:
            return None
        size, target, least, most, hits, misses, io_hits = map(found.get, _ARC_FIELDS)
        return Arc(size or 0, target, least, most, hits, misses, io_hits or 0)

    def _own_ns(self) -> int | None:
        try:  # clock_getcpuclockid(3)
            viewer_ns = time.clock_gettime_ns(~self._viewer_pid << 3 | 2) if self._viewer_pid else 0
        except OSError:
            return None
        return time.process_time_ns() + viewer_ns

    def _pressure(self) -> dict[str, int]:
        totals = {}
        for resource in ("cpu", "memory", "io"):
            text = read_text(f"{self._fs.proc}/pressure/{resource}") or ""
            if match := re.match(r"some .*total=(\d+)", text):
                totals[resource] = int(match[1])
        return totals


def cpu_times_of(times: object) -> CpuTimes:
    """From psutil's seconds."""

    def ms(*names: str) -> int:
        return sum(round(getattr(times, name, 0) * 1000) for name in names)

    guest_ms = ms("guest", "guest_nice")
    return CpuTimes(
        user_ms=ms("user", "nice") - guest_ms,
        system_ms=ms("system", "irq", "softirq"),
        guest_ms=guest_ms,
        iowait_ms=ms("iowait"),
        steal_ms=ms("steal"),
        idle_ms=ms("idle"),
    )
