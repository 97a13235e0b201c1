"""Exact exit totals for a VM in an exit storm that has neither debugfs counters nor a monitor.

Tracing slows a guest, so the windows of a sampled trace see fewer exits than the time between
them. A perf counter costs up to 5% of a storm's speed, which is why it is the last resort.
"""

import os

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.system import kernelfs, perf_events
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.core import DENIED, UNUSED
from vmtop.sample.exits import PERF, KvmCounters
from vmtop.sample.vms import THREADS


class PerfCollector(BlockingCollector[KvmCounters]):
    source = PERF
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._fds: dict[tuple[str, int], int] = {}  # By VM and thread.
        self._refusal = ""

    def read(self) -> Result[KvmCounters]:
        if self._refusal:
            raise Unavailable(DENIED, self._refusal)
        may_be_needed = self._fs.shares_pids and self._guests.has_sampled_exits()
        wanted = {
            (guest.key, tid)
            for guest in (self._guests.all if may_be_needed else ())
            if self._guests.needs_perf_exits(guest)
            for tid in self._guests.threads[guest.key].roles.vcpus.values()
        }
        # When a VM's vCPUs change, it has no total for one reading and then starts again.
        changed = {key for key, _ in wanted ^ self._fds.keys()}
        for thread in [thread for thread in self._fds if thread[0] in changed]:
            os.close(self._fds.pop(thread))
        if not wanted:
            raise Unavailable(UNUSED, "no VM needs it")
        totals: dict[str, int] = {}
        for (key, _), fd in self._fds.items():
            totals[key] = totals.get(key, 0) + perf_events.read_count(fd)
        self._open(wanted - self._fds.keys())
        counters = KvmCounters({key: {"exits": total} for key, total in totals.items()})
        return Result(counters, detail=f"exit totals of {len(totals)} VMs")

    def _open(self, threads: set[tuple[str, int]]) -> None:
        if not threads:
            return
        tracefs = kernelfs.locate(self._fs, "tracefs", "/kernel/tracing")
        event = int(read_bytes(f"{tracefs}/events/kvm/kvm_exit/id"))
        for key, tid in threads:
            try:
                self._fds[key, tid] = perf_events.open_event(perf_events.TRACEPOINT, event, tid=tid)
            except ProcessLookupError:
                continue
            except PermissionError as error:
                self._refusal = "the kernel refuses perf counters, so exits in a storm are sampled"
                raise Unavailable(DENIED, self._refusal) from error
