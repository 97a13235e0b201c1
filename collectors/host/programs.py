"""The busiest processes other than VMs, searched for only while their total CPU use is high."""

import contextlib
import os
import time

import psutil

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.stat import Stat, parse_stat
from vmtop.sample.host import PROGRAMS, Program, Programs
from vmtop.sample.vms import THREADS

SEARCH_FROM_CORES = 0.3
SEARCH_SHARE = 0.005  # The share of a core that searches may use.
COUNT = 8


def _program(stat: Stat) -> Program:
    is_placed = stat.threads == 1 and stat.state == "R"
    return Program(as_text(stat.comm), stat.cpu_ns, stat.processor if is_placed else None)


class ProgramsCollector(BlockingCollector[Programs]):
    source = PROGRAMS
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._others = (0.0, 0.0)  # A timestamp, and the other processes' CPU seconds then.
        self._searched: dict[int, Stat] = {}
        self._busiest: list[int] = []
        self._due_s = 0.0
        self._changes, self._vms_ns = Changes(guests, guests.threads), dict[str, int]()
        self._walk = self.walk = ProcessWalk()

    def read(self) -> Result[Programs]:
        now_s, before = time.monotonic(), self._others
        self._others = now_s, self._others_s()
        if self._others[1] - before[1] < SEARCH_FROM_CORES * (now_s - before[0]) or not before[0]:
            self._searched, self._busiest = {}, []
        elif now_s >= self._due_s:
            self._search()
        stats = self._stats(self._busiest).items()
        programs = {pid: _program(stat) for pid, stat in stats}
        return Result(Programs(programs), detail="the busiest other processes")

    def _others_s(self) -> float:
        times = psutil.cpu_times()
        if self._changes.has_all(guests := self._changes.take(time.monotonic())):
            self._vms_ns = {}
        for guest in guests:
            process = self._guests.threads[guest.key].process
            self._vms_ns[guest.key] = process.cpu_ns if process else 0
        vms_ns = sum(self._vms_ns.values())
        return float(times.user + times.nice + times.system - vms_ns / 1e9 - time.process_time())

    def _stats(self, pids: list[int]) -> dict[int, Stat]:
        stats = {}
        for pid in self._walk.over(pids):
            with contextlib.suppress(OSError, ValueError):
                stats[pid] = parse_stat(read_bytes(f"{self._fs.proc}/{pid}/stat"))
        return stats

    def _search(self) -> None:
        began_s, old = time.thread_time(), self._searched
        ours = {
            os.getpid(),
            *(pid for g in self._guests.all for pid in (g.vm.pid, *g.kernel_vhosts)),
        }
        self._searched = self._stats([pid for pid in psutil.pids() if pid not in ours])
        spent = {
            pid: new.cpu_ns - old[pid].cpu_ns for pid, new in self._searched.items() if pid in old
        }
        self._busiest = sorted(filter(spent.get, spent), key=spent.__getitem__)[-COUNT:]
        # A rate needs two searches, so the second one is not delayed.
        self._due_s = time.monotonic() + (time.thread_time() - began_s) / SEARCH_SHARE * bool(old)
