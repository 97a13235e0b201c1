"""Reads the cgroups and priorities of the processes that the viewer suspects, and of no others."""

import contextlib
import itertools
import os
import re
import time

import psutil

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.storage import mounts
from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_bytes, read_text
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms import cgroups
from vmtop.collectors.vms.cgroups import Cgroup
from vmtop.collectors.vms.fds import read_fds
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.controls import CONTROLS, Autogroup, ControlGroup, Controlled, Controls
from vmtop.sample.wire.protocol import Request

SEARCH_SHARE = 0.005  # The share of a core that searches for processes by name may use.
SEARCH_EVERY_S = 3  # At most, for the same names. Their open files are listed as often.
MAX_NAMESAKES, MAX_FILES = 16, 64  # Of each name, the youngest; and of each process.


class ControlsCollector(BlockingCollector[Controls]):
    source = CONTROLS

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._suspects: tuple[str, ...] = ()
        self._names = set[str]()
        self._programs: dict[int, tuple[str, ...]] = {}  # The devices of each.
        self._due_s = self._affordable_s = 0.0
        self._walk = self.walk = ProcessWalk()

    def handle_request(self, request: Request) -> None:
        if request.suspects is not None:
            self._suspects = request.suspects

    def read(self) -> Result[Controls]:
        detail = "cgroups and priorities of the processes in findings"
        if not (suspects := self._suspects):
            return Result(Controls(), detail=detail)
        cgroups.clear_cache()
        vms = {guest.key: guest.vm.pid for guest in self._guests.all}
        names = {name for name in suspects if name not in vms}
        if names != self._names or time.monotonic() >= self._due_s:
            self._search(names, set(vms.values()))
        processes = {}
        for pid in self._walk.over(
            [*(vms[key] for key in suspects if key in vms), *self._programs]
        ):
            try:
                processes[pid] = self._read_process(pid)
            except (OSError, ValueError):  # It has exited, and another may have taken its place.
                self._due_s = min(self._due_s, self._affordable_s)
        has_systemd = os.path.isdir(f"{self._fs.run}/systemd/system")
        return Result(Controls(processes, self._schedulers(processes), has_systemd), detail=detail)

    def _search(self, names: set[str], vm_pids: set[int]) -> None:
        began_s, by_name = time.thread_time(), dict[str, list[int]]()
        for pid in self._walk.over(psutil.pids() if names else ()):
            if (name := read_text(f"{self._fs.proc}/{pid}/comm")) in names and pid not in vm_pids:
                by_name.setdefault(name or "", []).append(pid)
        youngest = [pid for pids in by_name.values() for pid in pids[-MAX_NAMESAKES:]]
        programs = {}
        for pid in self._walk.over(youngest):
            with contextlib.suppress(OSError, ValueError):  # It has exited.
                programs[pid] = self._devices(f"{self._fs.proc}/{pid}")
        self._names, self._programs, now_s = names, programs, time.monotonic()
        self._affordable_s = now_s + (time.thread_time() - began_s) / SEARCH_SHARE
        self._due_s = max(self._affordable_s, now_s + SEARCH_EVERY_S * bool(programs))

    def _read_process(self, pid: int) -> Controlled:
        fs, directory = self._fs, f"{self._fs.proc}/{pid}"
        stat = parse_stat(read_bytes(f"{directory}/stat"))
        membership = read_text(f"{directory}/cgroup") or ""
        cpu, io = (cgroups.cgroup_of(fs, membership, name) for name in ("cpu", "blkio"))
        above = list(cpu.lineage()) if cpu else []
        weights = {c.path: n for c in above if (n := c.number(_weight_file(c)))}
        quotas = ((c.path, cgroups.quota_of(c, None)) for c in above)
        io_sizes = re.findall(
            r"(?m)^(?:read|write)_bytes: (\d+)", read_text(f"{directory}/io") or ""
        )
        limited = (c for c in (io.lineage() if io else ()) if _has_io_limit(c))
        return Controlled(
            name=as_text(stat.comm),
            cpu_ns=stat.cpu_ns,
            nice=stat.nice,
            io_bytes=sum(map(int, io_sizes)) if io_sizes else None,
            devices=self._programs.get(pid, ()),
            cpu=_described(cpu, _weight_file(cpu)) if cpu else None,
            io=_described(io, "io.max" if io.is_v2 else "cgroup.procs") if io else None,
            weights=weights,
            quota_pcts={path: 100 * q.quota_us // q.period_us for path, q in quotas if q},
            io_limited=next((each.path for each in limited), None),
            autogroup=self._autogroup(directory),
        )

    def _devices(self, directory: str) -> tuple[str, ...]:
        """From the names of its open files, which the kernel gives without asking a filesystem."""
        files = (path for path in (read_fds(directory) or {}).values() if path.startswith("/"))
        table = mounts.read_mounts(directory)
        numbers = {
            mounts.device_node(path, self._fs)
            if path.startswith("/dev/")
            else mounts.device_of(mounts.mount_of(path, table), self._fs)
            for path in itertools.islice(files, MAX_FILES)
        }
        return tuple(sorted(filter(None, numbers)))

    def _autogroup(self, directory: str) -> Autogroup | None:
        if read_text(f"{self._fs.proc}/sys/kernel/sched_autogroup_enabled") != "1":
            return None
        match = re.search(r"-(\d+) nice (-?\d+)", read_text(f"{directory}/autogroup") or "")
        return Autogroup(int(match[1]), int(match[2])) if match else None

    def _schedulers(self, processes: dict[int, Controlled]) -> dict[str, str]:
        """Only a program is advised to use them."""
        found = {}
        has_programs = any(each.devices for each in processes.values())
        for name in list_dir(f"{self._fs.sys}/block") if has_programs else ():
            if not name.startswith(("dm-", "zd", "md")):
                text = read_text(f"{self._fs.sys}/block/{name}/queue/scheduler") or ""
                if (match := re.search(r"\[([\w-]+)\]", text)) and match[1] != "none":
                    found[name] = match[1]
        return found


def _weight_file(cgroup: Cgroup) -> str:
    return "cpu.weight" if cgroup.is_v2 else "cpu.shares"


def _has_io_limit(cgroup: Cgroup) -> bool:
    return bool(cgroup.read("io.max") if cgroup.is_v2 else cgroups.io_limits_of(cgroup))


def _described(cgroup: Cgroup, file: str) -> ControlGroup:
    """The commands are for the host, so the path of --root is left out."""
    effective = next((each.path for each in cgroup.lineage() if each.has(file)), "/")
    top = "/sys/" + cgroup.top.rpartition("/sys/")[2]
    return ControlGroup(top, cgroup.path, cgroup.is_v2, effective)
