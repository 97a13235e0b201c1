"""Decides whose memory figures are read. A host without memory trouble costs a few reads a tick.

Every stall in a cgroup also counts in the host's own pressure, and every fault in vmstat. While
those stand still, no VM's counters can have moved.
"""

import math
import re
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.memory import vm_cgroups
from vmtop.collectors.memory.counters import rise
from vmtop.collectors.memory.holders import HolderSearch
from vmtop.collectors.memory.host import HostMemoryReader
from vmtop.collectors.memory.vm_cgroups import VmCgroups
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms import cgroups
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.sample.core import UNUSED
from vmtop.sample.memory import MEMORY, HostMemory, Limit, Memory, VmMemory
from vmtop.sample.vms import THREADS, Process
from vmtop.sample.wire.protocol import Request

# The host's pressure is a mean over its CPUs, so very little of it can be much for one VM.
HOST_STALL_US = 100
FEW_VMS = 8  # So few busy VMs are checked in every tick.
STALLED_SHARE, MAJOR_FAULTS_PER_S = 0.02, 20  # Signs of trouble.
# So is vCPUs' time in the host, as a share of a core, while KSM or NUMA balancing causes faults.
IN_HOST_SHARE, MINOR_FAULTS_PER_S = 0.05, 100
WATCHED_S = 120  # After such a sign, so that the next burst has figures from its beginning.
SEARCHED_S = 15
# How often the cgroups of a VM that runs are looked up: by the number of VMs, or during trouble.
ROUND_S_PER_VM, LEAST_ROUND_S, TROUBLED_ROUND_S = 0.5, 15, 5
SLICE_S = 0.02  # The CPU budget of a tick. The figures of VMs beyond it are unknown.
_RECLAIM = re.compile(r"mem_cgroup_|memcg|try_charge|reclaim|shrink_|alloc_pages|compact_")


@dataclass(slots=True)
class _VmState:
    reading: VmMemory = field(default_factory=VmMemory)
    cgroups: VmCgroups = field(default_factory=VmCgroups)
    limited: dict[str, Cgroup] = field(default_factory=dict)  # By directory.
    process: Process | None = None  # In the last tick.
    has_run: bool = True  # Since it was last read.
    some_us: int | None = None  # At `read_s`.
    host_some_us: int = 0
    read_s: float = -math.inf
    located_s: float = -math.inf
    suspected_s: float = -math.inf
    hurt_s: float = -math.inf


class MemoryCollector(BlockingCollector[Memory]):
    source = MEMORY
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._walk = self.walk = ProcessWalk()
        self._host_reader, self._search = HostMemoryReader(fs), HolderSearch(fs, guests, self._walk)
        self._host, self._host_s = HostMemory(), -math.inf
        self._states: dict[str, _VmState] = {}
        self._limits: dict[str, Limit] = {}
        self._focus, self._changes = "", Changes(guests, guests.threads)

    def handle_request(self, request: Request) -> None:
        self._focus = self._focus if request.focus is None else request.focus

    def read(self) -> Result[Memory]:
        now_s = (time_ns := time.monotonic_ns()) / 1e9
        before, seconds = self._host, now_s - self._host_s
        self._host, self._host_s = self._host_reader.read(now_s), now_s
        if not self._guests.all and self._host == HostMemory():
            raise Unavailable(UNUSED, "no VM runs")
        cgroups.clear_cache()
        limits = self._read_within_budget(self._due(before, seconds, now_s), now_s)
        for state in (state for state in self._states.values() if state.limited):
            for path in (state.limited.keys() & self._limits.keys()) - limits.keys():
                limits[path] = _without_events(self._limits[path])
        self._limits = limits
        vms = {key: state.reading for key, state in self._states.items()}
        hurt = [key for key, state in self._states.items() if now_s - state.hurt_s < SEARCHED_S]
        holders = self._search.holders(vms, hurt, now_s)
        detail = "pressure, limits and reclaim"
        return Result(Memory(self._host, vms, limits, holders), detail=detail, time_ns=time_ns)

    def _due(self, before: HostMemory, seconds: float, now_s: float) -> list[Guest]:
        """Returns the VMs to read now, and drops the state of those that have exited."""
        self._changes.look_again([self._focus])
        host, old, guests, awake = self._host, self._states, self._changes.take(now_s), []
        running = {} if self._changes.has_all(guests) else dict(old)
        reads_back = host.major_faults is None or (
            rise(before.major_faults, host.major_faults) >= MAJOR_FAULTS_PER_S * seconds
        )
        unmapped = rise(before.numa_faults, host.numa_faults)
        unmapped += rise(before.ksm_copies, host.ksm_copies)
        is_unmapping, threads = unmapped >= MINOR_FAULTS_PER_S * seconds, self._guests.threads
        in_host_s = IN_HOST_SHARE * seconds
        for guest in guests:
            if (process := threads[guest.key].process) is None:
                running.pop(guest.key, None)
                continue
            state = running[guest.key] = old.get(guest.key) or _VmState()
            if process is not (was := state.process):
                state.process, state.has_run = process, True
                if was and _is_hurt(was, process, seconds):
                    state.hurt_s = state.suspected_s = now_s
                elif was and (
                    (is_unmapping and _in_host_s(process) - _in_host_s(was) >= in_host_s)
                    or (reads_back and _may_read_back(was, process))
                ):
                    state.suspected_s = now_s
            if guest.key == self._focus:
                state.has_run, state.suspected_s = True, now_s
            if state.has_run or state.reading.paging:
                awake.append((guest, state))
        self._states = running
        self._changes.look_again(guest.key for guest, _ in awake)
        if len(awake) <= FEW_VMS:
            return [guest for guest, _ in awake]
        outdated_s, some_us = now_s - self._calm_round_s, host.some_us
        return [
            guest
            for guest, state in awake
            if state.reading.paging
            or state.suspected_s == now_s
            or state.located_s < outdated_s
            or (some_us is None and (state.limited or state.cgroups.own_unified))
            or (some_us and some_us - state.host_some_us >= HOST_STALL_US)
        ]

    @property
    def _calm_round_s(self) -> float:
        return max(len(self._states) * ROUND_S_PER_VM, LEAST_ROUND_S)

    def _read_within_budget(self, due: list[Guest], now_s: float) -> dict[str, Limit]:
        def urgency(guest: Guest) -> tuple[bool, float]:
            state = self._states[guest.key]
            return now_s - state.hurt_s > WATCHED_S, state.read_s

        limits: dict[str, Limit] = {}
        deadline_s = time.thread_time() + SLICE_S
        by_pid = {guest.vm.pid: guest for guest in sorted(due, key=urgency)}
        for count, pid in enumerate(self._walk.over(by_pid)):
            state = self._states[by_pid[pid].key]
            if count < FEW_VMS or time.thread_time() < deadline_s:
                self._read_vm(by_pid[pid], state, limits, now_s)
            else:
                state.reading = VmMemory(state.reading.cgroup, state.reading.limits)
        return limits

    def _read_vm(
        self, guest: Guest, state: _VmState, limits: dict[str, Limit], now_s: float
    ) -> None:
        is_troubled = now_s - state.hurt_s < WATCHED_S or guest.key == self._focus
        round_s = TROUBLED_ROUND_S if is_troubled else self._calm_round_s
        is_new = now_s - state.located_s > round_s
        if is_new:
            state.cgroups, state.located_s = vm_cgroups.locate(guest), now_s
        some_us, full_us = state.cgroups.pressure()
        if rise(state.some_us, some_us) >= STALLED_SHARE * (now_s - state.read_s) * 1e6:
            state.hurt_s = state.suspected_s = now_s
        paging = None
        if now_s - state.suspected_s < WATCHED_S:
            paging, old = vm_cgroups.read_paging(guest, state.cgroups), state.reading.paging
            faults = rise(old.major_faults, paging.major_faults) if old else 0
            if faults >= MAJOR_FAULTS_PER_S * (now_s - state.read_s):
                state.hurt_s = state.suspected_s = now_s
        if state.hurt_s == now_s and not (is_troubled or is_new):
            state.located_s = -math.inf  # The stalls may be those of a newcomer in its cgroup.
        self._read_limits(state, limits, is_new or is_troubled or state.hurt_s == now_s)
        own = state.cgroups.own_unified or state.cgroups.own_memory
        path = vm_cgroups.directory_of(self._fs, own) if own else None
        reading = VmMemory(path, tuple(state.limited), some_us, full_us, paging)
        state.reading = state.reading if reading == state.reading else reading
        state.some_us, state.host_some_us = some_us, self._host.some_us or 0
        state.read_s, state.has_run = now_s, False

    def _read_limits(self, state: _VmState, limits: dict[str, Limit], anew: bool) -> None:
        leaf, candidates = state.cgroups.memory, state.limited
        if anew:
            lineage = leaf.lineage() if leaf else ()
            candidates = {vm_cgroups.directory_of(self._fs, each): each for each in lineage}
        for path, cgroup in candidates.items():
            if path not in limits and (limit := vm_cgroups.read_limit(cgroup)):
                limits[path] = self._limits[path] if limit == self._limits.get(path) else limit
        state.limited = {path: cgroup for path, cgroup in candidates.items() if path in limits}


def _is_hurt(was: Process, now: Process, seconds: float) -> bool:
    """The signs that show without a cgroup."""
    if now.blocked and any(_RECLAIM.search(place) for place in now.blocked.values()):
        return True
    if was.major_faults == now.major_faults and was.swap_bytes == now.swap_bytes:
        return False
    faults = rise(was.major_faults, now.major_faults)
    return faults >= MAJOR_FAULTS_PER_S * seconds or bool(rise(was.swap_bytes, now.swap_bytes))


def _in_host_s(process: Process) -> float:
    return sum(each.run_ns - (each.guest_ns or 0) for each in process.vcpus.values()) / 1e9


def _may_read_back(was: Process, now: Process) -> bool:
    return bool(now.swap_bytes) or was.rss_bytes != now.rss_bytes


def _without_events(limit: Limit) -> Limit:
    if limit.high_events is None and limit.max_events is None:
        return limit
    return replace(limit, high_events=None, max_events=None)
