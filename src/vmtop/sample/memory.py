"""Memory pressure and limits of VMs, the host's reclaim, and who holds or dirties memory."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import DeviceNumber, Path, Plain, ProgramName, VmKey


class HostMemory(Struct, frozen=True, omit_defaults=True):
    """Totals since boot up to `ksm_copies`, and then sizes and settings."""

    some_us: int | None = None  # PSI.
    full_us: int | None = None
    major_faults: int | None = None
    swapped_in_bytes: int | None = None
    swapped_out_bytes: int | None = None
    direct_reclaims: int | None = None
    kswapd_bytes: int | None = None  # What kswapd has freed.
    compactions: int | None = None  # Only those for which a task had to wait.
    numa_faults: int | None = None
    numa_migrated_bytes: int | None = None
    ksm_copies: int | None = None
    ksm_saved_bytes: int | None = None
    ksm_run: int | None = None
    numa_balancing: int | None = None
    thp_defrag: Plain | None = None
    hugetlb_bytes: int | None = None  # The pools of huge pages, used or not.
    shmem_bytes: int | None = None


class Limit(Struct, frozen=True, omit_defaults=True):
    """A cgroup that limits memory. The events are None unless they were read in this tick."""

    is_v2: bool
    high_bytes: int | None = None
    max_bytes: int | None = None
    used_bytes: int | None = None
    high_events: int | None = None
    max_events: int | None = None
    with_swap_bytes: int | None = None  # Version 1's limit on memory and swap together.

    @property
    def lowest_bytes(self) -> int | None:
        return min(filter(None, (self.high_bytes, self.max_bytes)), default=None)


class Paging(Struct, frozen=True, omit_defaults=True):
    """The first and the last are the process's, and the others those of its own cgroup."""

    minor_faults: int | None = None
    major_faults: int | None = None  # With those that a kernel worker completes for KVM.
    reclaimed_bytes: int | None = None  # By direct reclaim.
    numa_faults: int | None = None
    io_some_us: int | None = None
    completed_faults: int | None = None  # Major ones. Read together with `major_faults`.


class VmMemory(Struct, frozen=True, omit_defaults=True):
    cgroup: Path | None = None  # The counters of two readings are comparable only if it is equal.
    limits: tuple[Path, ...] = ()  # Keys of `Memory.limits`, innermost first.
    some_us: int | None = None  # None unless it has a cgroup to itself.
    full_us: int | None = None
    paging: Paging | None = None  # Read only while there is a sign of trouble.


class Holder(Struct, frozen=True, omit_defaults=True):
    """A process or a VM with much memory. Sizes include swap, and leave out hugetlb pages and a
    program's files."""

    name: ProgramName  # Empty for a VM.
    size_bytes: int
    earlier_bytes: int  # A VM's size before the trouble, or the least that a program has had in it.
    started_ms: int  # Since boot.
    limits: tuple[Path, ...] = ()
    vm: VmKey | None = None
    locked_bytes: int = 0  # Of a program. They cannot be swapped.


class Memory(Struct, frozen=True):
    host: HostMemory
    vms: dict[VmKey, VmMemory] = {}
    limits: dict[Path, Limit] = {}  # By the cgroup's directory.
    holders: dict[int, Holder] = {}  # By pid. Empty unless a VM waits for memory.


class Writer(Struct, frozen=True, omit_defaults=True):
    """A process that writes much through the page cache."""

    name: ProgramName
    started_ms: int
    dirtied_bytes: int  # Since it started, without what it has truncated or deleted again.
    devices: tuple[DeviceNumber, ...] | None  # Of its files. None if those cannot be listed.
    pending_bytes: int  # An estimate of what it has dirtied and those devices have yet to write.
    has_exited: bool = False


class Writers(Struct, frozen=True):
    writers: dict[int, Writer]  # By pid.


MEMORY = Source("memory", Memory)
WRITERS = Source("writers", Writers)
SOURCES = (MEMORY, WRITERS)
