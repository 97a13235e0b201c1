"""Every core, the busiest processes and each node's memory, while the viewer asks for them."""

import contextlib
import heapq
import itertools
import re
from collections.abc import Callable

import psutil

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.host.collector import cpu_times_of
from vmtop.collectors.memory.counters import Counters
from vmtop.collectors.system.hostfs import (
    HostFs,
    as_text,
    list_dir,
    read_bytes,
    read_number,
    read_text,
)
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.memory import node_by_cpu
from vmtop.collectors.vms.page_sample import PAGE_BYTES
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.core import UNUSED
from vmtop.sample.usage import USAGE, Core, MemoryUse, ProcessUse, Usage
from vmtop.sample.vms import THREADS
from vmtop.sample.wire.protocol import Request

COUNT = 15  # Of each ranking.
_MEMINFO = Counters("MemTotal", "MemFree", "FilePages", "Cached", "Buffers", "Shmem", "Hugetlb")
_IO = Counters("read_bytes", "write_bytes")


class UsageCollector(BlockingCollector[Usage]):
    source = USAGE
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests, self._is_wanted = fs, guests, False
        self._earlier: dict[tuple[int, int], ProcessUse] = {}  # By pid and start time.
        self._walk = self.walk = ProcessWalk()
        self._serials = itertools.count()

    def handle_request(self, request: Request) -> None:
        self._is_wanted = self._is_wanted if request.usage is None else request.usage

    def read(self) -> Result[Usage]:
        if not self._is_wanted:
            self._earlier = {}
            raise Unavailable(
                UNUSED, "cores and processes are read only while a view or dump shows them"
            )
        nodes = node_by_cpu(self._fs)
        # psutil leaves out the numbers, which have gaps where a CPU is offline.
        numbers = map(int, re.findall(r"(?m)^cpu(\d+) ", read_text(f"{self._fs.proc}/stat") or ""))
        times = zip(numbers, psutil.cpu_times(percpu=True), strict=False)
        cores = {number: Core(cpu_times_of(each), nodes.get(number)) for number, each in times}
        host = _memory_use(read_text(f"{self._fs.proc}/meminfo") or "")
        usage = Usage(
            cores, self._vcpu_cores(), self._processes(), host, self._nodes(), next(self._serials)
        )
        return Result(usage, detail="cores, processes and nodes")

    def _vcpu_cores(self) -> dict[str, dict[int, int]]:
        found: dict[str, dict[int, int]] = {}
        by_pid = {guest.vm.pid: guest.key for guest in self._guests.all}
        for pid in self._walk.over(by_pid):
            process = self._guests.threads[by_pid[pid]].process
            for index, vcpu in process.vcpus.items() if process else ():
                with contextlib.suppress(OSError, ValueError):  # It has exited.
                    stat = parse_stat(read_bytes(f"{self._fs.proc}/{pid}/task/{vcpu.tid}/stat"))
                    found.setdefault(by_pid[pid], {})[index] = stat.processor
        return found

    def _processes(self) -> dict[int, ProcessUse]:
        vms, found = {guest.vm.pid for guest in self._guests.all}, {}
        for pid in self._walk.over([pid for pid in psutil.pids() if pid not in vms]):
            with contextlib.suppress(OSError, ValueError):  # It has exited.
                stat = parse_stat(read_bytes(f"{self._fs.proc}/{pid}/stat"))
                sizes = _IO.parse(read_text(f"{self._fs.proc}/{pid}/io"))
                was = self._earlier.get((pid, stat.start_ticks))
                found[pid, stat.start_ticks] = ProcessUse(
                    as_text(stat.comm),
                    stat.rss_pages * PAGE_BYTES,
                    stat.cpu_ns,
                    sum(sizes.values()) % 2**64 if sizes else None,
                    was.cpu_ns if was else None,
                    was.io_bytes if was else None,
                )
        self._earlier = found

        def largest(amount: Callable[[ProcessUse], int]) -> dict[int, ProcessUse]:
            ranked = heapq.nlargest(COUNT, found.items(), key=lambda item: amount(item[1]))
            return {pid: use for (pid, _), use in ranked if amount(use)}

        return (
            largest(lambda use: _rise(use.earlier_cpu_ns, use.cpu_ns))
            | largest(lambda use: _rise(use.earlier_io_bytes, use.io_bytes))
            | largest(lambda use: use.rss_bytes)
        )

    def _nodes(self) -> dict[int, MemoryUse]:
        top, found = f"{self._fs.sys}/devices/system/node", {}
        for name in filter(re.compile(r"node\d+").fullmatch, list_dir(top)):
            text = re.sub(r"(?m)^Node \d+ ", "", read_text(f"{top}/{name}/meminfo") or "")
            huge_kib = sum(
                int(size[1]) * (read_number(f"{top}/{name}/hugepages/{pool}/nr_hugepages") or 0)
                for pool in list_dir(f"{top}/{name}/hugepages")
                if (size := re.fullmatch(r"hugepages-(\d+)kB", pool))
            )
            found[int(name[4:])] = _memory_use(f"{text}\nHugetlb: {huge_kib}")
        return found


def _rise(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else max(after - before, 0)


def _memory_use(meminfo: str) -> MemoryUse:
    sizes = {name: kib * 1024 % 2**63 for name, kib in _MEMINFO.parse(meminfo).items()}
    files = (
        sizes["Cached"] + sizes.get("Buffers", 0) if "Cached" in sizes else sizes.get("FilePages")
    )
    cache = None if files is None else max(files - sizes.get("Shmem", 0), 0)
    return MemoryUse(sizes.get("MemTotal"), sizes.get("MemFree"), cache, sizes.get("Hugetlb"))
