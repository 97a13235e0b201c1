"""The kernel's counts of OOM kills, which any user may read, and the largest processes."""

import contextlib
import heapq
import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vmtop.collectors.system.hostfs import HostFs, as_text, list_dir, read_bytes, read_text
from vmtop.collectors.vms.cgroups import Cgroup, cgroup_of
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.own_cgroup import MAX_CGROUPS
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.endings import OomCounts
from vmtop.sample.kernel_log import MemoryHolder

TICKS = 3  # A VM is missed at most this many ticks after the kernel has counted its kill.
HOLDERS = 8
_NO_LIMIT = 2**62  # Version 1 writes a huge number.


def _counter(path: str, name: str) -> int | None:
    match = re.search(rf"(?m)^{name} (\d{{1,18}})$", read_text(path) or "")
    return int(match[1]) if match else None


def _event(cgroup: Cgroup | None, name: str) -> int | None:
    if cgroup is None:
        return None
    file = "memory.events" if cgroup.is_v2 else "memory.oom_control"
    return _counter(f"{cgroup.top}{cgroup.path}/{file}", name)


def _limit(cgroup: Cgroup) -> int | None:
    file = "memory.max" if cgroup.is_v2 else "memory.limit_in_bytes"
    text = read_text(f"{cgroup.top}{cgroup.path}/{file}") or ""
    return int(text) if text.isdecimal() and int(text) < _NO_LIMIT else None


def _growth(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None or after < before else after - before


class HostKills:
    def __init__(self, fs: HostFs) -> None:
        self._path = f"{fs.proc}/vmstat"
        self._counts = deque[int | None](maxlen=TICKS + 1)

    def poll(self) -> bool:
        """Returns whether kills have just ceased to be recent."""
        before = self.recent
        self._counts.append(_counter(self._path, "oom_kill"))
        return bool(before) and not self.recent

    @property
    def recent(self) -> int | None:
        return _growth(self._counts[0], self._counts[-1]) if self._counts else None


class CgroupKills(NamedTuple):
    """A VM's memory cgroup, and its counters while the VM ran."""

    own: Cgroup | None = None  # The nearest that has the controller.
    limited: Cgroup | None = None
    limit_bytes: int | None = None
    kills: int | None = None
    limit_hits: int | None = None

    def since(self, host_kills: int | None) -> OomCounts:
        limited = self.limited or self.own
        return OomCounts(
            host_kills=host_kills,
            cgroup_kills=_growth(self.kills, _event(self.own, "oom_kill")),
            limit_hits=_growth(self.limit_hits, _event(limited, "oom")),
            cgroup=limited.path if limited else None,
            limit_bytes=(_limit(limited) if limited else None) or self.limit_bytes,
        )


def read_cgroup_kills(guest: Guest) -> CgroupKills:
    cgroup = cgroup_of(guest.fs, read_text(f"{guest.directory}/cgroup") or "", "memory")
    lineage = list(cgroup.lineage()) if cgroup else []
    counts = ((each, _event(each, "oom_kill")) for each in lineage)
    own, kills = next(((each, n) for each, n in counts if n is not None), (None, None))
    limits = ((limit, each) for each in lineage if (limit := _limit(each)))
    limit_bytes, limited = min(limits, default=(None, None))
    return CgroupKills(own, limited, limit_bytes, kills, _event(limited or own, "oom"))


def pids_in(fs: HostFs, cgroup: Cgroup | None) -> list[int]:
    """Those of the cgroup and its descendants, or else of the host."""
    if cgroup is None:
        names = list_dir(fs.proc)
    else:
        below = itertools.islice(os.walk(cgroup.top + cgroup.path), MAX_CGROUPS)
        names = " ".join(read_text(f"{path}/cgroup.procs") or "" for path, _, _ in below).split()
    return sorted({int(name) for name in names if name.isdecimal()})


def largest(fs: HostFs, pids: Iterable[int], guests: Sequence[Guest]) -> tuple[MemoryHolder, ...]:
    by_pid = {guest.vm.pid: guest for guest in guests}

    def holders() -> Iterator[MemoryHolder]:
        for pid in pids:
            with contextlib.suppress(OSError, ValueError):  # The process has exited.
                status = read_bytes(f"{fs.proc}/{pid}/status")
                if match := re.search(rb"(?m)^VmRSS:\s*(\d{1,15})", status):
                    name = as_text(parse_stat(read_bytes(f"{fs.proc}/{pid}/stat")).comm)
                    guest = by_pid.get(pid)
                    key, vm_name = (guest.key, guest.vm.name) if guest else (None, None)
                    yield MemoryHolder(pid, name, int(match[1]) << 10, vm=key, vm_name=vm_name)

    return tuple(heapq.nlargest(HOLDERS, holders(), key=lambda holder: holder.rss_bytes))
