"""A VM's memory pressure, paging and limits, from its cgroups. No file takes its mmap lock."""

from typing import NamedTuple

from vmtop.collectors.memory.counters import Counters, in_bytes, parse_pressure
from vmtop.collectors.system.hostfs import HostFs, as_text, read_text, to_number
from vmtop.collectors.vms.cgroups import Cgroup, cgroup_of
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.own_cgroup import own_cgroup
from vmtop.sample.memory import Limit, Paging

_STAT = Counters("(?:total_)?pgmajfault", "pgsteal_direct", "numa_hint_faults")
_EVENTS = Counters("high", "max")


class VmCgroups(NamedTuple):
    memory: Cgroup | None = None  # That of its main thread.
    # Those that hold it alone. In a hybrid layout, only the unified hierarchy has pressure.
    own_memory: Cgroup | None = None
    own_unified: Cgroup | None = None

    def pressure(self, resource: str = "memory") -> tuple[int | None, int | None]:
        own = self.own_unified
        return parse_pressure(own.read(f"{resource}.pressure") if own else None)


def locate(guest: Guest) -> VmCgroups:
    membership = read_text(f"{guest.directory}/cgroup") or ""
    memory, unified = (cgroup_of(guest.fs, membership, name) for name in ("memory", "unified"))
    return VmCgroups(
        memory,
        _own(guest, memory, "memory.stat"),
        _own(guest, unified, "memory.pressure"),
    )


def _own(guest: Guest, cgroup: Cgroup | None, file: str) -> Cgroup | None:
    if cgroup is None or cgroup.path == "/" or cgroup.has("cgroup.procs"):
        return own_cgroup(guest, cgroup, file)
    # A partial copy of /sys does not say who else is there.
    below_scope = cgroup.path.removesuffix("/emulator")
    paths = (below_scope, below_scope.removesuffix("/libvirt"))
    return next((each for p in paths if (each := cgroup._replace(path=p)).has(file)), None)


def directory_of(fs: HostFs, cgroup: Cgroup) -> str:
    """As the host's own shell would name it."""
    return as_text(cgroup.top.removeprefix(fs.root) + cgroup.path)


def read_limit(cgroup: Cgroup) -> Limit | None:
    if not cgroup.is_v2:
        return _read_v1_limit(cgroup)
    high, most = cgroup.number("memory.high"), cgroup.number("memory.max")
    if not (high or most):
        return None
    # memory.events includes the events of the cgroups below, which have limits of their own.
    events = _EVENTS.parse(cgroup.read("memory.events.local") or cgroup.read("memory.events"))
    used = cgroup.number("memory.current")
    return Limit(True, high, most, used, events.get("high"), events.get("max"))


def _read_v1_limit(cgroup: Cgroup) -> Limit | None:
    if not (most := cgroup.number("memory.limit_in_bytes")):
        return None
    events, with_swap = (
        cgroup.number("memory.failcnt"),
        cgroup.number("memory.memsw.limit_in_bytes"),
    )
    if with_swap and events is not None:  # It is charged first.
        events += cgroup.number("memory.memsw.failcnt") or 0
    return Limit(False, None, most, cgroup.number("memory.usage_in_bytes"), None, events, with_swap)


def read_paging(guest: Guest, cgroups: VmCgroups) -> Paging:
    own = cgroups.own_memory
    counts = _STAT.parse(own.read("memory.stat") if own else None)
    fields = (read_text(f"{guest.directory}/stat") or "").rpartition(")")[2].split()
    minor, _, major = map(to_number, fields[7:10]) if len(fields) > 9 else (None, None, None)
    return Paging(
        minor_faults=minor,
        major_faults=counts.get("total_pgmajfault", counts.get("pgmajfault")),
        reclaimed_bytes=in_bytes(counts.get("pgsteal_direct")),
        numa_faults=counts.get("numa_hint_faults"),
        io_some_us=cgroups.pressure("io")[0],
        completed_faults=major,
    )
