"""Pinning, NUMA placement and cgroup limits, read periodically; CPU quotas, read in every tick."""

import contextlib
import functools
import math
import re
import time
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, cpu_list, read_bytes, read_text
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms import cgroups, memory
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.containers import find_containers, read_container
from vmtop.collectors.vms.display_clients import read_connections
from vmtop.collectors.vms.facts import ThreadFacts
from vmtop.collectors.vms.fds import socket_inodes
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.resources import RESOURCES, Placement, Resources
from vmtop.sample.vms import THREADS, Process
from vmtop.sample.wire.protocol import Request

BUSY_ROUND_S, IDLE_ROUND_S, MEMORY_ROUND_S, CONTAINER_ROUND_S = 4, 60, 60, 5
ASLEEP_ROUND_S = 240  # For a VM that has not run at all, and so has hit no limit.
GROWING_ROUND_S, MEMORY_GROWTH = 10, 1.25
IDLE_NS = 20_000_000  # A VM that has run no longer than this since its last read counts as idle.
WAITING_SHARE = 0.1  # Of its time. A vCPU that begins to wait so much may have met a new quota.
SLICE_S = 0.02  # The CPU budget of a tick. VMs that are due beyond it wait for the next tick.
FIRST_SLICE_S = 0.06  # While the limits of some VMs are still unknown.


@dataclass(slots=True)
class _VmState:
    jitter: float  # Stretches the VM's intervals, so that not all VMs are due at once.
    placement: Placement = field(default_factory=Placement)
    limited: dict[Cgroup, int | None] = field(default_factory=dict)  # With their vCPU counts.
    read_s: float = -math.inf
    memory_s: float = -math.inf
    resident_bytes: int = 0  # At that time.
    cpu_ns: int = 0
    wait_ns: int = 0  # Of all vCPUs, at `seen_s`.
    seen_s: float = -math.inf
    was_waiting: bool = False  # When it was last read.
    is_waiting: bool = False
    threads: object = None
    sockets: frozenset[int] = frozenset()


class ResourcesCollector(BlockingCollector[Resources]):
    source = RESOURCES
    after = (THREADS,)

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._states: dict[str, _VmState] = {}
        self._containers: dict[str, str] = {}
        self._searched_s = float("-inf")
        self._nodes: dict[int, int] = {}
        self._online: set[int] = set()
        self._focus, self._changes = "", Changes(guests, guests.threads)
        self._walk = self.walk = ProcessWalk()

    def handle_request(self, request: Request) -> None:
        self._focus = self._focus if request.focus is None else request.focus

    def read(self) -> Result[Resources]:
        now_s, fs = time.monotonic(), self._fs
        cgroups.clear_cache()
        if now_s - self._searched_s > CONTAINER_ROUND_S:
            self._containers, self._searched_s = find_containers(fs), now_s
            self._nodes = memory.node_by_cpu(fs)
            self._online = set(cpu_list(read_text(f"{fs.sys}/devices/system/cpu/online") or ""))
        self._read_within_budget(self._due(now_s), now_s)
        for state in (state for state in self._states.values() if state.limited):
            quotas = {c.path: q for c, n in state.limited.items() if (q := cgroups.quota_of(c, n))}
            state.placement = replace(state.placement, quotas=quotas)
        containers = (read_container(fs, *found) for found in self._containers.items())
        placements = {key: state.placement for key, state in self._states.items()}
        detail = "pinning, NUMA, cgroup limits and LXC containers"
        return Result(Resources(placements, dict(filter(None, containers))), detail=detail)

    def _due(self, now_s: float) -> list[Guest]:
        """Returns the VMs to read now, and drops the state of those that have exited."""
        old, guests, due = self._states, self._changes.take(now_s), []
        running = {} if self._changes.has_all(guests) else dict(old)
        for guest in guests:
            threads = self._guests.threads[guest.key]
            if (process := threads.process) is None:
                running.pop(guest.key, None)
                continue
            state = running[guest.key] = old.get(guest.key) or _VmState(1 + guest.vm.pid % 16 / 32)
            ran_ns = process.cpu_ns - state.cpu_ns
            is_outdated = ran_ns or _resident_bytes(process) != state.resident_bytes
            round_s: float = IDLE_ROUND_S if is_outdated else ASLEEP_ROUND_S
            if ran_ns > IDLE_NS or guest.key == self._focus or _has_grown(state, process):
                round_s = self._guests.monitor(guest).stretched(BUSY_ROUND_S)
            if ran_ns:
                _note_wait(state, process, now_s)
            changed = state.threads != (threads.roles, guest.fds)
            changed |= state.is_waiting and not state.was_waiting
            if changed or now_s - state.read_s > round_s * state.jitter:
                due.append(guest)
        self._states = running
        self._changes.look_again([self._focus, *(guest.key for guest in due)])
        return due

    def _read_within_budget(self, due: list[Guest], now_s: float) -> None:
        tables: dict[str, dict[int, tuple[int, str]]] = {}
        due = sorted(due, key=lambda guest: self._states[guest.key].read_s)
        has_new = bool(due) and self._states[due[0].key].read_s == -math.inf
        deadline_s = time.thread_time() + (FIRST_SLICE_S if has_new else SLICE_S)
        by_pid = {guest.vm.pid: guest for guest in due}
        for pid in self._walk.over(by_pid):
            guest = by_pid[pid]
            state, threads = self._states[guest.key], self._guests.threads[guest.key]
            with contextlib.suppress(OSError, ValueError):  # The VM has exited.
                self._read_placement(guest, threads, state, now_s)
            sockets = socket_inodes(guest.fds)
            if sockets != state.sockets and any(service.port for service in guest.vm.services):
                if guest.vm.netns not in tables:
                    tables[guest.vm.netns] = read_connections(guest.directory)
                clients = _clients_by_port(guest, sockets, tables[guest.vm.netns])
                state.placement = replace(state.placement, clients=clients)
            state.read_s, state.sockets, state.was_waiting = now_s, sockets, state.is_waiting
            state.threads = threads.roles, guest.fds
            state.cpu_ns = threads.process.cpu_ns if threads.process else 0
            if time.thread_time() > deadline_s:
                return

    def _read_placement(
        self, guest: Guest, threads: ThreadFacts, state: _VmState, now_s: float
    ) -> None:
        tasks = {
            index: f"{guest.directory}/task/{tid}" for index, tid in threads.roles.vcpus.items()
        }
        membership = read_text(f"{guest.directory}/cgroup") or ""
        cgroup_of = functools.partial(cgroups.cgroup_of, self._fs)
        cpu, io, own = (cgroup_of(membership, name) for name in ("cpu", "blkio", "memory"))
        # libvirt gives each vCPU a cgroup, and a quota may be on those alone.
        in_vcpus = (cgroup_of(read_text(f"{task}/cgroup") or "", "cpu") for task in tasks.values())
        holders: dict[Cgroup, int | None] = {
            **Counter(c for v in in_vcpus if v for c in v.lineage())
        }
        holders |= dict.fromkeys(cpu.lineage() if cpu else ())
        state.limited = {c: vcpus for c, vcpus in holders.items() if cgroups.quota_of(c, vcpus)}
        state.placement = replace(
            state.placement,
            pins=self._pins(tasks),
            vcpu_nodes=self._vcpu_nodes(tasks),
            quotas={} if cpu else None,
            io_limits=cgroups.io_limits_of(io) if io else None,
            memory_limit_bytes=cgroups.memory_limit_of(own) if own else None,
        )
        process = threads.process
        if process and process.rss_bytes is not None and _is_memory_due(state, process, now_s):
            state.resident_bytes = _resident_bytes(process)
            state.memory_s, reader = now_s, memory.MemoryReader(guest, process, own)
            nodes, nodes_source = reader.nodes(set(self._nodes.values()))
            thp_bytes, thp_source = reader.thp_bytes()
            state.placement = replace(
                state.placement,
                memory_nodes=nodes,
                memory_nodes_source=nodes_source,
                thp_bytes=thp_bytes,
                thp_source=thp_source,
                ksm_bytes=memory.ksm_bytes(guest),
            )

    def _pins(self, tasks: dict[int, str]) -> dict[int, str] | None:
        pins = {}
        for index, task in tasks.items():
            match = re.search(r"Cpus_allowed_list:\s*(\S+)", read_text(f"{task}/status") or "")
            if not (match and self._online):
                return None
            if not self._online <= set(cpu_list(match[1])):
                pins[index] = match[1]
        return pins if tasks else None

    def _vcpu_nodes(self, tasks: dict[int, str]) -> tuple[int, ...] | None:
        nodes = set(self._nodes.values())
        if len(nodes) > 1:
            cpus = (parse_stat(read_bytes(f"{task}/stat")).processor for task in tasks.values())
            nodes = {self._nodes[cpu] for cpu in cpus if cpu in self._nodes}
        return tuple(sorted(nodes)) or None


def _note_wait(state: _VmState, process: Process, now_s: float) -> None:
    wait_ns = sum(vcpu.wait_ns for vcpu in process.vcpus.values())
    state.is_waiting = wait_ns - state.wait_ns > WAITING_SHARE * (now_s - state.seen_s) * 1e9
    state.wait_ns, state.seen_s = wait_ns, now_s


def _resident_bytes(process: Process) -> int:
    return (process.rss_bytes or 0) + (process.hugetlb_bytes or 0)


def _has_grown(state: _VmState, process: Process) -> bool:
    """The figures of a VM that is still filling its memory are soon outdated."""
    return _resident_bytes(process) > state.resident_bytes * MEMORY_GROWTH


def _is_memory_due(state: _VmState, process: Process, now_s: float) -> bool:
    return now_s - state.memory_s > (
        GROWING_ROUND_S if _has_grown(state, process) else MEMORY_ROUND_S
    )


def _clients_by_port(
    guest: Guest, sockets: frozenset[int], connections: dict[int, tuple[int, str]]
) -> dict[int, tuple[str, ...]]:
    ports = {service.port for service in guest.vm.services if service.port}
    own = [connections[inode] for inode in sockets & connections.keys()]
    return {port: tuple(sorted(peer for local, peer in own if local == port)) for port in ports}
