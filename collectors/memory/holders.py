"""The processes and VMs that hold the most memory, searched for only while a VM waits for it.

stat and status print the counters of a process's memory without its mmap lock. cmdline, maps and
smaps would take that lock, which a process in reclaim may hold for long.
"""

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterator, Mapping

import psutil

from vmtop.collectors.memory.counters import Counters
from vmtop.collectors.memory.vm_cgroups import directory_of
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes, read_text
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.cgroups import cgroup_of
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.page_sample import PAGE_BYTES
from vmtop.collectors.vms.stat import TICK_NS, parse_stat
from vmtop.sample.memory import Holder, VmMemory

SEARCH_SHARE = 0.01  # The share of a core that searches may use.
LEAST_BYTES = 8 << 20
COUNT = 4  # Of the host and of each limit: by size, by growth and among the youngest.
NEWCOMERS = 64  # So many processes that have started since the last search are read in each tick.
CALM_ROUND_S = 60  # The VMs' sizes are noted this often while none is in trouble.
RECALL_S = 900  # Bursts that are closer together are one trouble.
_STATUS = Counters("VmRSS", "RssFile", "VmSwap", "VmLck")


class HolderSearch:
    def __init__(self, fs: HostFs, guests: Guests, walk: ProcessWalk) -> None:
        self._fs, self._guests, self._walk = fs, guests, walk
        self._programs: dict[int, Holder] = {}  # All that the last search found.
        self._listed: list[int] = []
        self._searched: set[int] = set()
        self._calm_sizes: tuple[dict[str, int], dict[str, int]] = {}, {}  # The older one first.
        self._calm_s = self._hurt_s = self._due_s = -math.inf

    def holders(
        self, vms: Mapping[str, VmMemory], hurt: Collection[str], now_s: float
    ) -> dict[int, Holder]:
        """`hurt` has the keys of the VMs that wait for memory."""
        if not hurt:
            if now_s - self._hurt_s > RECALL_S and now_s - self._calm_s > CALM_ROUND_S:
                self._note_calm(now_s)
            return {}
        self._hurt_s = now_s
        limits = {path for key in hurt for path in vms[key].limits}
        began_s, is_due = time.thread_time(), now_s >= self._due_s
        skipped = {guest.vm.pid for guest in self._guests.all}
        if self._fs.shares_pids:  # vmtop often starts during the trouble, and is never its cause.
            skipped.add(os.getpid())
        pids = [pid for pid in psutil.pids() if pid not in skipped]
        if not is_due:
            newcomers = [pid for pid in pids if pid not in self._searched][-NEWCOMERS:]
            pids = sorted({*self._listed, *newcomers} - skipped)
        found = {pid: each for pid in self._walk.over(pids) if (each := self._read(pid, limits))}
        if is_due:
            self._programs, self._searched = found, set(pids)
            self._due_s = now_s + (time.thread_time() - began_s) / SEARCH_SHARE
        else:
            self._programs |= found
        largest = _largest(found | dict(self._vm_holders(vms, limits)), limits)
        self._listed = [pid for pid in largest if pid in found]
        return largest

    def _note_calm(self, now_s: float) -> None:
        """Memory is taken some time before it runs out, so the older of two notes counts."""
        if sizes := dict(self._vm_sizes()):
            self._calm_sizes, self._calm_s = (self._calm_sizes[1] or sizes, sizes), now_s
            self._programs = {}

    def _vm_sizes(self) -> Iterator[tuple[str, int]]:
        for guest in self._guests.all:
            if (process := self._guests.threads[guest.key].process) and process.rss_bytes:
                yield guest.key, process.rss_bytes + (process.swap_bytes or 0)

    def _vm_holders(
        self, vms: Mapping[str, VmMemory], limits: Collection[str]
    ) -> Iterator[tuple[int, Holder]]:
        sizes, earlier = dict(self._vm_sizes()), self._calm_sizes[0]
        for guest in (guest for guest in self._guests.all if guest.key in sizes):
            key, started_ms = guest.key, guest.start_ticks * TICK_NS // 10**6
            own = tuple(path for path in vms.get(key, VmMemory()).limits if path in limits)
            was = earlier.setdefault(key, sizes[key])
            yield guest.vm.pid, Holder("", sizes[key], was, started_ms, own, key)

    def _read(self, pid: int, limits: Collection[str]) -> Holder | None:
        directory = f"{self._fs.proc}/{pid}"
        with contextlib.suppress(OSError, ValueError):  # It has exited.
            stat = parse_stat(read_bytes(f"{directory}/stat"))
            # A process with nothing resident may be in swap.
            if stat.kernel_thread or 0 < stat.rss_pages * PAGE_BYTES < LEAST_BYTES:
                return None
            kib = _STATUS.parse(read_text(f"{directory}/status"))
            size = (kib.get("VmRSS", 0) - kib.get("RssFile", 0) + kib.get("VmSwap", 0)) * 1024
            size = size if kib else stat.rss_pages * PAGE_BYTES
            if not LEAST_BYTES <= size < 2**63:
                return None
            started_ms = stat.start_ticks * TICK_NS // 10**6
            old, locked = self._programs.get(pid), min(kib.get("VmLck", 0) * 1024, size)
            least = min(old.earlier_bytes, size) if old and old.started_ms == started_ms else size
            above = self._above(pid, limits)
            return Holder(as_text(stat.comm), size, least, started_ms, above, locked_bytes=locked)
        return None

    def _above(self, pid: int, limits: Collection[str]) -> tuple[str, ...]:
        membership = read_text(f"{self._fs.proc}/{pid}/cgroup") if limits else None
        cgroup = cgroup_of(self._fs, membership or "", "memory")
        paths = (directory_of(self._fs, each) for each in (cgroup.lineage() if cgroup else ()))
        return tuple(path for path in paths if path in limits)


def _largest(holders: Mapping[int, Holder], limits: Collection[str]) -> dict[int, Holder]:
    scopes: dict[str, list[tuple[int, Holder]]] = {path: [] for path in ("", *limits)}
    for pid, holder in holders.items():
        for path in ("", *holder.limits):
            scopes[path].append((pid, holder))
    chosen: dict[int, Holder] = {}
    for members in scopes.values():
        by_size = sorted(members, key=lambda each: -each[1].size_bytes)
        by_growth = sorted(by_size, key=lambda each: each[1].earlier_bytes - each[1].size_bytes)
        by_age = sorted(by_size[: COUNT * 16], key=lambda each: -each[1].started_ms)
        chosen.update((*by_size[:COUNT], *by_growth[:COUNT], *by_age[:COUNT]))
    return dict(sorted(chosen.items()))
