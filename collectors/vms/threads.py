"""CPU time, steal and memory of each VM."""

import contextlib
import re
import time

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.process_reader import ProcessReader
from vmtop.formatting import name_some
from vmtop.sample.core import PARTIAL
from vmtop.sample.vms import THREADS, VMS, Process, Processes

SCANNED_THREADS = 100  # The most that a tick scans for blocked threads. Other VMs wait.
ACTIVE_WEIGHT = 4  # A VM whose requests complete is unlikely to hang, so it is scanned less often.
STEADY_SCAN_S = 10  # A hang would end the steadiness, unless it holds up only a minor disk.
_RECLAIMED = re.compile(rb"\np(?:gsteal_|swpout).*")


class ThreadCollector(BlockingCollector[Processes]):
    source = THREADS
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._facts, self._checked_ns = guests.threads.claim(), guests.threads_checked_ns.claim()
        self._listed: tuple[Guest, ...] = ()
        self._readers: dict[str, ProcessReader] = {}
        self._walk = self.walk = ProcessWalk()
        self._reclaimed: list[bytes] = []

    def _host_reclaims(self) -> bool:
        """Whether the host reclaimed memory, which can shrink a VM even while it sleeps."""
        before, self._reclaimed = self._reclaimed, []
        with contextlib.suppress(OSError):
            self._reclaimed = _RECLAIMED.findall(read_bytes(f"{self._fs.proc}/vmstat"))
        return not before or before != self._reclaimed

    def _next_to_scan(self, now_s: float) -> set[str]:
        """Selects the VMs that have waited longest for a scan, up to SCANNED_THREADS."""
        due = [reader for reader in self._readers.values() if reader.awaits_scan]
        due = [r for r in due if not r.takes_turns or now_s - r.scanned_s > STEADY_SCAN_S]
        keys, budget = set(), SCANNED_THREADS
        for reader in sorted(due, key=lambda reader: reader.scanned_s):
            if budget <= 0:
                break
            keys.add(reader.key)
            budget -= len(reader.tids) * (ACTIVE_WEIGHT if reader.does_io else 1)
        return keys

    def read(self) -> Result[Processes]:
        guests, reclaims = self._guests.all, self._host_reclaims()
        self._drop_exited(guests)
        readers, monitor_of = self._readers, self._guests.monitor
        processes, awake = {}, {}
        now_s = (time_ns := time.monotonic_ns()) / 1e9
        to_scan = self._next_to_scan(now_s)
        for guest in guests:
            reader = None if reclaims or guest.key in to_scan else readers.get(guest.key)
            if reader and reader.is_asleep(guest, monitor_of(guest), now_s):
                processes[guest.key] = reader.last
            else:
                awake[guest.vm.pid] = guest
        self._checked_ns.update(dict.fromkeys(processes, time_ns))
        for pid in self._walk.over(awake):
            guest = awake[pid]
            if process := self._read_vm(guest, now_s, guest.key in to_scan):
                processes[guest.key] = process
                self._checked_ns.publish(guest.key, time_ns)
        for key in readers.keys() - processes.keys():
            if readers[key].pid not in self._walk.stuck:
                readers.pop(key).files.close()
        data = Processes(processes)
        if no_vcpus := [g.label for g in guests if (p := processes.get(g.key)) and not p.vcpus]:
            detail = f"no steal for {name_some(no_vcpus)}: cannot tell which threads are vCPUs"
            return Result(data, PARTIAL, detail, "qemu -name NAME,debug-threads=on", time_ns)
        return Result(data, detail="CPU time, steal and memory of each VM", time_ns=time_ns)

    def _drop_exited(self, guests: tuple[Guest, ...]) -> None:
        if guests is not self._listed:
            self._listed, keys = guests, {guest.key for guest in guests}
            self._facts.retain(keys)
            self._checked_ns.retain(keys)

    def _read_vm(self, guest: Guest, now_s: float, scan: bool) -> Process | None:
        if (reader := self._readers.get(guest.key)) is None:
            known = self._guests.threads[guest.key]
            reader = self._readers[guest.key] = ProcessReader(guest, known, self._fs.shares_pids)
        try:
            process = reader.read(guest, self._guests.monitor(guest), now_s, scan)
        except (OSError, ValueError):  # The VM has exited.
            process = None
        self._facts.publish(guest.key, reader.facts(process))
        return process
