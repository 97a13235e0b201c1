"""Reads one VM's CPU time, steal, blocked threads and memory, skipping what cannot have changed."""

import contextlib
import re
import time

from msgspec.structs import replace

from vmtop.collectors.system.cached_files import CachedFiles
from vmtop.collectors.system.hostfs import read_bytes
from vmtop.collectors.vms.blocked_threads import BlockedThreads
from vmtop.collectors.vms.facts import MonitorFacts, Roles, ThreadFacts
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.roles import find_roles, is_halted, read_threads
from vmtop.collectors.vms.stat import Stat, parse_stat
from vmtop.sample.vms import Process, ThreadTimes

MEMORY_TTL_S = 10  # While a VM runs, its swap can change although its RSS does not.
ASLEEP_TTL_S = 30
STEADY_TICKS = 2
LONG_WAIT_NS = 150_000_000  # Between two readings.
_MEMORY = re.compile(rb"^(VmRSS|VmSwap|HugetlbPages):\s*(\d+)", re.MULTILINE)


class ProcessReader:
    def __init__(self, guest: Guest, known: ThreadFacts, has_cpu_clock: bool) -> None:
        self.key, self.pid, self._has_cpu_clock = guest.key, guest.vm.pid, has_cpu_clock
        self.tids, self._roles, self._emulator_ns = known.tids, known.roles, known.emulator_ns
        # Files in another /proc, under --root, may be replaced, so they are not kept open.
        self.files = CachedFiles(guest.directory, keep=has_cpu_clock)
        self._clock = ~guest.vm.pid << 3 | 2  # clock_getcpuclockid(3): ns, where stat has ticks.
        self.last = Process("", -1)
        self._roles_basis: tuple[int, Roles] | None = None
        self._rss_pages, self._memory_due_s, self._due_s = -1, 0.0, 0.0
        self._memory_cpu_ns, self._settled = -1, False
        self._stat: tuple[bytes, Stat] | None = None
        self._blocked, self.awaits_scan, self.scanned_s = BlockedThreads(), False, 0.0
        self._stall_seen: int | None = None  # The monitor's stall_generation at the last scan.
        self._io_ticks, self._io_active_s, self.takes_turns = 0, 0.0, False

    @property
    def does_io(self) -> bool:
        return self._io_ticks >= STEADY_TICKS

    def facts(self, process: Process | None) -> ThreadFacts:
        return ThreadFacts(process, self.tids, self._roles, self._emulator_ns)

    def is_asleep(self, guest: Guest, monitor: MonitorFacts, now_s: float) -> bool:
        """Whether `last` is still current. Reads only the VM's CPU clock, which cannot block."""
        basis = self._roles_basis
        try:
            return (
                now_s < self._due_s
                and not guest.kernel_vhosts
                and monitor.stall_generation == self._stall_seen
                and (basis is not None and basis[1] is monitor.roles)
                and time.clock_gettime_ns(self._clock) == self.last.cpu_ns
            )
        except OSError:  # The VM has exited.
            return False

    def read(self, guest: Guest, monitor: MonitorFacts, now_s: float, scan: bool) -> Process:
        self._due_s, self.takes_turns = 0, monitor.takes_turns
        process = self._read_files(guest, monitor, now_s, scan)
        at_rest = self._has_cpu_clock and self._settled
        at_rest &= not (self._blocked.wchans or self._io_ticks)
        self._due_s = now_s + ASLEEP_TTL_S * (1 + guest.vm.pid % 16 / 32) if at_rest else 0
        return process

    def _read_files(self, guest: Guest, monitor: MonitorFacts, now_s: float, scan: bool) -> Process:
        last, emulator_ns = self.last, self._emulator_ns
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
            process = replace(process, kernel_vhosts=self._kernel_vhosts(guest))
        if self._update_roles(guest, monitor.roles, stat, ran) or ran or not self._settled:
            process = self._with_threads(guest, process)
        if (queued_on := self._queued_on(last, process)) != last.queued_on:
            process = replace(process, queued_on=queued_on)
        self.awaits_scan |= ran  # A thread must run before it can block.
        if scan or monitor.stall_generation != self._stall_seen:
            self._stall_seen = monitor.stall_generation
            self.awaits_scan, self.scanned_s = ran and last.cpu_ns >= 0, now_s
            self._blocked.scan(guest, now_s)
        else:
            self._blocked.recheck(guest, now_s)
        process = self._with_blocked(process, monitor.io_active, now_s)
        does_io = monitor.io_active and self._emulator_ns != emulator_ns
        process = self._with_io_stop(process, does_io, now_s)
        if (process := self._with_memory(guest, process, stat)) != last:
            self.last = process  # Otherwise later stages skip it by identity.
        return self.last

    def _with_blocked(self, process: Process, io_active: bool, now_s: float) -> Process:
        blocked = self._blocked
        if not (blocked.wchans or process.blocked):
            return process
        durations = blocked.durations_ms(now_s)
        wchans = {
            t: wchan for t, wchan in blocked.wchans.items() if t in durations or not io_active
        }
        return replace(process, blocked=wchans, blocked_ms=durations)

    def _with_io_stop(self, process: Process, does_io: bool, now_s: float) -> Process:
        """Records when steady I/O stopped: the only sign of a hang if the I/O is asynchronous."""
        if does_io:
            self._io_ticks, self._io_active_s = self._io_ticks + 1, now_s
            return replace(process, io_stopped_ns=None) if process.io_stopped_ns else process
        was_steady, self._io_ticks = self.does_io, 0
        return (
            replace(process, io_stopped_ns=round(self._io_active_s * 1e9))
            if was_steady
            else process
        )

    def _update_roles(self, guest: Guest, reported: Roles, stat: Stat, ran: bool) -> bool:
        basis = (stat.threads, reported)
        if basis == self._roles_basis and (self._roles.vcpus or not ran):
            self._roles_basis = basis
            return False
        threads = read_threads(guest)
        roles = find_roles(guest, threads, reported)
        if roles.vcpus or not threads.keys() >= set(self._roles.vcpus.values()):
            if roles != self._roles:
                self.files.close()
            self._roles = roles
        else:  # vCPUs that were identified by their behaviour earlier are still vCPUs.
            self._roles = Roles(self._roles.vcpus, roles.iothreads, roles.vhosts)
        self.tids, self._roles_basis = frozenset(threads), basis
        return True

    def _with_threads(self, guest: Guest, process: Process) -> Process:
        known, roles = process.vcpus, self._roles
        try:
            vcpus = {i: self._vcpu(guest, tid, known.get(i)) for i, tid in roles.vcpus.items()}
            iothreads = {tid: self._times(tid) for tid in roles.iothreads}
            vhosts = {tid: self._times(tid) for tid in roles.vhosts}
            main = self._times(guest.vm.pid)
            process = replace(process, main=main, vhosts=vhosts)
            self._emulator_ns = sum(thread.run_ns for thread in (main, *iothreads.values()))
        except (OSError, ValueError):  # A thread has exited, or the kernel keeps no schedstat.
            self._roles_basis, self._emulator_ns, vcpus, iothreads = None, None, {}, {}
            process = replace(process, main=None, vhosts={})
        halted = process.halted
        if vcpus != known or not self._settled:
            first = next(iter(vcpus.values()), None)
            # A vCPU that runs is not halted, so its wchan is read only once it has stopped.
            self._settled = vcpus == known
            halted = (
                first is not None and (self._settled or not known) and is_halted(guest, first.tid)
            )
        return replace(process, vcpus=vcpus, iothreads=iothreads, halted=halted)

    def _queued_on(self, old: Process, new: Process) -> tuple[int, ...]:
        cpus = set[int]()
        for directory, before, after in (
            ("task", old.vcpus, new.vcpus),
            ("task", old.vhosts, new.vhosts),
            ("..", old.kernel_vhosts, new.kernel_vhosts),
        ):
            for key, now in after.items():
                if now.wait_ns - before.get(key, now).wait_ns >= LONG_WAIT_NS:
                    with contextlib.suppress(OSError, ValueError):
                        stat = parse_stat(self.files.read(f"{directory}/{now.tid}/stat"))
                        cpus.update([stat.processor] * (stat.state == "R"))
        return tuple(sorted(cpus))

    def _kernel_vhosts(self, guest: Guest) -> dict[int, ThreadTimes]:
        found = {}
        for pid in guest.kernel_vhosts:
            with contextlib.suppress(OSError, ValueError):
                found[pid] = self._times(pid, "..")
        return found

    def _times(self, tid: int, directory: str = "task") -> ThreadTimes:
        run_ns, wait_ns, slices = map(int, self.files.read(f"{directory}/{tid}/schedstat").split())
        if not (run_ns or slices):
            raise ValueError("schedstat is switched off")
        return ThreadTimes(tid, run_ns, wait_ns)

    def _vcpu(self, guest: Guest, tid: int, last: ThreadTimes | None) -> ThreadTimes:
        times = self._times(tid)
        if guest.vm.accelerator != "kvm":
            return times
        if last and (last.tid, last.run_ns) == (tid, times.run_ns):
            return replace(times, guest_ns=last.guest_ns)
        return replace(times, guest_ns=parse_stat(self.files.read(f"task/{tid}/stat")).guest_ns)

    def _with_memory(self, guest: Guest, process: Process, stat: Stat) -> Process:
        now_s = time.monotonic()
        slept = self._has_cpu_clock and process.cpu_ns == self._memory_cpu_ns
        if stat.rss_pages == self._rss_pages and (slept or now_s < self._memory_due_s):
            return process
        self._rss_pages, self._memory_due_s = stat.rss_pages, now_s + MEMORY_TTL_S
        self._memory_cpu_ns = process.cpu_ns
        sizes = {}
        with contextlib.suppress(FileNotFoundError):
            status = read_bytes(f"{guest.directory}/status")
            sizes = {name: int(kib) * 1024 for name, kib in _MEMORY.findall(status)}
        rss, swap, hugetlb = map(sizes.get, (b"VmRSS", b"VmSwap", b"HugetlbPages"))
        return replace(process, rss_bytes=rss, swap_bytes=swap, hugetlb_bytes=hugetlb)
