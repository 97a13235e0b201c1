"""What is known of the VMs that have ended. The model decides from it why each did."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.kernel_log import MemoryHolder
from vmtop.sample.names import Identifier, Path, Plain, VmKey, VmName

KEPT_S = 600  # Long enough for a check that runs every five minutes, and for whom it pages.
# What a manager has logged. libvirt's other reasons are kept as they are.
CRASHED, DESTROYED, MIGRATED, SAVED = "crashed", "destroyed", "migrated", "saved"
SHUTDOWN, FAILED = "shutdown", "failed"


class Growth(Struct, frozen=True):
    """Of a counter, in the last interval that a VM lived through."""

    amount: int
    span_ns: int


class LastSeen(Struct, frozen=True, omit_defaults=True):
    state: Plain | None = None
    migration: Plain | None = None  # The status of its outgoing migration.
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    cpu_ns: Growth | None = None
    requests: Growth | None = None
    net_bytes: Growth | None = None
    uptime_ms: int | None = None
    had_vcpus: bool = False  # False also if their threads were not identified.


class OomCounts(Struct, frozen=True, omit_defaults=True):
    """How far the kernel's counters grew around a VM's end. A cgroup may vanish with its VM."""

    host_kills: int | None = None
    cgroup_kills: int | None = None  # Of its cgroup's processes, by any OOM killer.
    limit_hits: int | None = None  # Allocations that the limit refused. Only cgroup v2 has them.
    cgroup: Path | None = None  # The one with the lowest limit, or else its own.
    limit_bytes: int | None = None
    holders: tuple[MemoryHolder, ...] = ()  # The largest processes just afterwards.

    @property
    def suggest_a_kill(self) -> bool:
        return bool(self.host_kills if self.cgroup_kills is None else self.cgroup_kills)


class Ending(Struct, frozen=True, omit_defaults=True):
    pid: int
    name: VmName
    time_ns: int  # When it was first missed.
    manager: Plain | None = None
    id: VmName | None = None
    project: Identifier | None = None
    uuid: Identifier | None = None
    memory_bytes: int | None = None
    has_own_monitor: bool = False  # A manager that vmtop cannot ask has kept its monitor.
    last: LastSeen = LastSeen()
    wait_status: int | None = None  # As from wait(2).
    logged_reason: Plain | None = None  # By its manager.
    oom: OomCounts = OomCounts()
    is_settled: bool = False  # If not, more facts are expected within seconds.


class Endings(Struct, frozen=True):
    vms: dict[VmKey, Ending]


ENDINGS = Source("endings", Endings)
