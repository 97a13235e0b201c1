"""CPU time, steal and memory of each VM."""

import contextlib
import re
import time

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.cached_files import CachedFiles
from vmtop.collectors.system.hostfs import HostFs, read_bytes
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms.blocked_threads import BlockedThreads
from vmtop.collectors.vms.guest import Guest, Guests, Roles
from vmtop.collectors.vms.roles import find_roles, is_halted, read_threads
from vmtop.collectors.vms.stat import Stat, parse_stat
from vmtop.formatting import name_some
from vmtop.sample.core import PARTIAL
from vmtop.sample.vms import THREADS, VMS, Process, Processes, ThreadTimes

MEMORY_LIFE_S = 10  # While a VM runs, its swap can change and its RSS stay.
ASLEEP_LIFE_S = 30
SCANNED_THREADS = 100  # In each tick, for blocked ones. VMs take turns beyond that.
STEADY_TICKS = 2
_MEMORY = re.compile(rb"^(VmRSS|VmSwap|HugetlbPages):\s*(\d+)", re.MULTILINE)
_RECLAIMED = re.compile(rb"\np(?:gsteal_|swpout).*")


class ThreadCollector(BlockingCollector[Processes]):
    source = THREADS
    after = (VMS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._readers: dict[str, _Reader] = {}
        self._walk = self.walk = ProcessWalk()
        self._reclaimed: list[bytes] = []

    def _host_reclaims(self) -> bool:
        """Then the memory of a VM changes even while it sleeps."""
        before, self._reclaimed = self._reclaimed, []
        with contextlib.suppress(OSError):
            self._reclaimed = _RECLAIMED.findall(read_bytes(f"{self._fs.proc}/vmstat"))
        return not before or before != self._reclaimed

    def _next_to_scan(self) -> set[str]:
        """The VMs that have waited longest for a scan, as far as the budget goes."""
        due = [reader for reader in self._readers.values() if reader.awaits_scan]
        keys, budget = set(), SCANNED_THREADS
        for reader in sorted(due, key=lambda reader: reader.scanned_s):
            if budget <= 0:
                break
            keys.add(reader.guest.key)
            budget -= len(reader.guest.tids)
        return keys

    def read(self) -> Result[Processes]:
        guests, reclaims = self._guests.all, self._host_reclaims()
        readers, processes, awake = self._readers, {}, {}
        now_s = (time_ns := time.monotonic_ns()) / 1e9
        to_scan = self._next_to_scan()
        for guest in guests:
            may_skip = not reclaims and guest.key not in to_scan
            if may_skip and (reader := readers.get(guest.key)) and reader.sleeps(now_s):
                processes[guest.key], guest.looked_ns = reader.last, time_ns
            else:
                awake[guest.vm.pid] = guest
        for pid in self._walk.over(awake):
            guest = awake[pid]
            if (reader := readers.get(guest.key)) is None:
                reader = readers[guest.key] = _Reader(guest, self._fs.shares_pids)
            try:
                guest.process = processes[guest.key] = reader.read(now_s, guest.key in to_scan)
                guest.looked_ns = time_ns
            except (OSError, ValueError):  # It has ended.
                guest.process = None
        for key in readers.keys() - processes.keys():
            if readers[key].guest.vm.pid not in self._walk.stuck:
                readers.pop(key).files.close()
        data = Processes(processes)
        if vague := [g.label for g in guests if g.process and not g.process.vcpus]:
            detail = f"no steal for {name_some(vague)}: cannot tell which threads are vCPUs"
            return Result(data, PARTIAL, detail, "qemu -name NAME,debug-threads=on", time_ns)
        return Result(data, detail="CPU time, steal and memory of each VM", time_ns=time_ns)


class _Reader:
    def __init__(self, guest: Guest, has_cpu_clock: bool) -> None:
        self.guest, self._has_cpu_clock = guest, has_cpu_clock
        # The files of a /proc that is not ours may be replaced under us.
        self.files = CachedFiles(guest.directory, keep=has_cpu_clock)
        self._clock = ~guest.vm.pid << 3 | 2  # clock_getcpuclockid(3): ns, where stat has ticks.
        self.last = Process("", -1)
        self._roles_basis: tuple[int, Roles] | None = None
        self._rss_pages, self._memory_due_s, self._due_s = -1, 0.0, 0.0
        self._memory_cpu_ns, self._settled = -1, False
        self._stat: tuple[bytes, Stat] | None = None
        self._blocked, self.awaits_scan, self.scanned_s = BlockedThreads(guest), False, 0.0
        self._flow_ticks, self._flowed_s = 0, 0.0

    def sleeps(self, now_s: float) -> bool:
        """One look at its CPU clock, which cannot block, tells that all is as it was."""
        guest, basis = self.guest, self._roles_basis
        try:
            return (
                now_s < self._due_s
                and not (guest.kernel_vhosts or guest.may_be_blocked)
                and (basis is not None and basis[1] is guest.told_roles)
                and time.clock_gettime_ns(self._clock) == self.last.cpu_ns
            )
        except OSError:  # It has ended.
            return False

    def read(self, now_s: float, scan: bool) -> Process:
        guest, self._due_s = self.guest, 0
        process = self._read_files(now_s, scan)
        at_rest = self._has_cpu_clock and self._settled
        at_rest &= not (self._blocked.places or self._flow_ticks)
        self._due_s = now_s + ASLEEP_LIFE_S * (1 + guest.vm.pid % 16 / 32) if at_rest else 0
        return process

    def _read_files(self, now_s: float, scan: bool) -> Process:
        guest, last, emulator_ns = self.guest, self.last, self.guest.emulator_ns
        raw = self.files.read("stat")
        if self._stat is None or raw != self._stat[0]:
            self._stat = raw, parse_stat(raw)
        stat = self._stat[1]
        if stat.start_ticks != guest.start_ticks or stat.state == "Z":
            raise ProcessLookupError
        cpu_ns = time.clock_gettime_ns(self._clock) if self._has_cpu_clock else stat.cpu_ns
        ran = cpu_ns != last.cpu_ns or not self._has_cpu_clock
        process = replace(last, state=stat.state, cpu_ns=cpu_ns, major_faults=stat.major_faults)
        if guest.kernel_vhosts or last.kernel_vhosts:
            process = replace(process, kernel_vhosts=self._kernel_vhosts())
        if self._update_roles(stat, ran) or ran or not self._settled:
            process = self._with_threads(process)
        process = self._with_blocked(process, ran, scan, now_s)
        process = self._with_io_stop(process, guest.emulator_ns != emulator_ns, now_s)
        self.last = self._with_memory(process, stat)
        return self.last

    def _with_blocked(self, process: Process, ran: bool, scan: bool, now_s: float) -> Process:
        guest, blocked = self.guest, self._blocked
        self.awaits_scan |= ran  # A thread must run before it can block.
        if scan or guest.may_be_blocked:
            guest.may_be_blocked, self.awaits_scan, self.scanned_s = False, ran, now_s
            blocked.scan(now_s)
        else:
            blocked.recheck(now_s)
        if not (blocked.places or process.blocked):
            return process
        durations = blocked.durations_ms(now_s)
        places = {t: at for t, at in blocked.places.items() if t in durations or not guest.io_flows}
        return replace(process, blocked=places, blocked_ms=durations)

    def _with_io_stop(self, process: Process, emulator_ran: bool, now_s: float) -> Process:
        """With asynchronous I/O no thread blocks, and only this shows who waits in a hang."""
        if self.guest.io_flows and emulator_ran:
            self._flow_ticks, self._flowed_s = self._flow_ticks + 1, now_s
            return replace(process, io_stopped_ns=None) if process.io_stopped_ns else process
        was_steady, self._flow_ticks = self._flow_ticks >= STEADY_TICKS, 0
        return (
            replace(process, io_stopped_ns=round(self._flowed_s * 1e9)) if was_steady else process
        )

    def _update_roles(self, stat: Stat, ran: bool) -> bool:
        guest = self.guest
        basis = (stat.threads, guest.told_roles)
        if basis == self._roles_basis and (guest.roles.vcpus or not ran):
            self._roles_basis = basis
            return False
        threads = read_threads(guest)
        roles = find_roles(guest, threads)
        if roles.vcpus or not threads.keys() >= set(guest.roles.vcpus.values()):
            if roles != guest.roles:
                self.files.close()
            guest.roles = roles
        else:  # What their behaviour showed once still holds.
            guest.roles = Roles(guest.roles.vcpus, roles.iothreads, roles.vhosts)
        guest.tids, self._roles_basis = frozenset(threads), basis
        return True

    def _with_threads(self, process: Process) -> Process:
        guest, known = self.guest, process.vcpus
        try:
            vcpus = {i: self._vcpu(tid, known.get(i)) for i, tid in guest.roles.vcpus.items()}
            iothreads = {tid: self._times(tid) for tid in guest.roles.iothreads}
            vhosts = {tid: self._times(tid) for tid in guest.roles.vhosts}
            main = self._times(guest.vm.pid)
            process = replace(process, main=main, vhosts=vhosts)
            guest.emulator_ns = sum(thread.run_ns for thread in (main, *iothreads.values()))
        except (OSError, ValueError):  # A thread has ended, or the kernel keeps no schedstat.
            self._roles_basis, guest.emulator_ns, vcpus, iothreads = None, None, {}, {}
            process = replace(process, main=None, vhosts={})
        halted = process.halted
        if vcpus != known or not self._settled:
            first = next(iter(vcpus.values()), None)
            # A vCPU that runs needs no other proof of life; look once it has come to rest.
            self._settled = vcpus == known
            halted = (
                first is not None and (self._settled or not known) and is_halted(guest, first.tid)
            )
        return replace(process, vcpus=vcpus, iothreads=iothreads, halted=halted)

    def _kernel_vhosts(self) -> dict[int, ThreadTimes]:
        found = {}
        for pid in self.guest.kernel_vhosts:
            with contextlib.suppress(OSError, ValueError):
                found[pid] = self._times(pid, "..")
        return found

    def _times(self, tid: int, directory: str = "task") -> ThreadTimes:
        run_ns, wait_ns, slices = map(int, self.files.read(f"{directory}/{tid}/schedstat").split())
        if not (run_ns or slices):
            raise ValueError("schedstat is switched off")
        return ThreadTimes(tid, run_ns, wait_ns)

    def _vcpu(self, tid: int, last: ThreadTimes | None) -> ThreadTimes:
        times = self._times(tid)
        if self.guest.vm.accelerator != "kvm":
            return times
        if last and (last.tid, last.run_ns) == (tid, times.run_ns):
            return replace(times, guest_ns=last.guest_ns)
        return replace(times, guest_ns=parse_stat(self.files.read(f"task/{tid}/stat")).guest_ns)

    def _with_memory(self, process: Process, stat: Stat) -> Process:
        now_s = time.monotonic()
        slept = self._has_cpu_clock and process.cpu_ns == self._memory_cpu_ns
        if stat.rss_pages == self._rss_pages and (slept or now_s < self._memory_due_s):
            return process
        self._rss_pages, self._memory_due_s = stat.rss_pages, now_s + MEMORY_LIFE_S
        self._memory_cpu_ns = process.cpu_ns
        sizes = {}
        with contextlib.suppress(FileNotFoundError):
            status = read_bytes(f"{self.guest.directory}/status")
            sizes = {name: int(kib) * 1024 for name, kib in _MEMORY.findall(status)}
        rss, swap, hugetlb = map(sizes.get, (b"VmRSS", b"VmSwap", b"HugetlbPages"))
        return replace(process, rss_bytes=rss, swap_bytes=swap, hugetlb_bytes=hugetlb)
