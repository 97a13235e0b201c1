"""The messages of the kernel's log that bear on VMs."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    Address,
    DeviceName,
    DeviceNumber,
    Identifier,
    LinkName,
    Path,
    Plain,
    ProgramName,
    Text,
    VmKey,
    VmName,
)

# The kinds of entries. A reader must accept others, from a later agent.
OOM_KILL, NO_MEMORY, CRASH = "oom-kill", "allocation-failed", "crash"
HUNG_TASK, LOCKUP, HARDWARE = "hung-task", "lockup", "hardware-error"
IO_ERROR, IO_TIMEOUT, DISK_RESET, FS_ERROR = "io-error", "io-timeout", "disk-reset", "fs-error"
PATH_DOWN, PATH_UP, ARRAY_DEGRADED = "path-down", "path-up", "array-degraded"
SERVER_DOWN, SERVER_UP = "server-down", "server-up"
POOL_LOW, POOL_FULL, POOL_FAILED, POOL_OK = "pool-low", "pool-full", "pool-failed", "pool-ok"
LINK_DOWN, LINK_UP, TX_HANG = "link-down", "link-up", "tx-hang"
BRIDGE_LOOP, TABLE_FULL = "bridge-loop", "table-full"
SPLIT_LOCK, KVM_ERROR, KVM_NOTICE = "split-lock", "kvm-error", "kvm-notice"
OTHER = "other"  # An error that vmtop does not know.


class MemoryHolder(Struct, frozen=True, omit_defaults=True):
    """A row of the table of tasks that the kernel prints before it kills one."""

    pid: int
    name: ProgramName
    rss_bytes: int
    swap_bytes: int = 0
    vm: VmKey | None = None
    vm_name: VmName | None = None


class OomKill(Struct, frozen=True, omit_defaults=True):
    """The kernel prints at most ten full reports in 5 s. Other kills have only the first two
    fields."""

    scope: Plain | None = None  # What ran out: host, cgroup, cpuset or mempolicy.
    rss_bytes: int | None = None  # The victim's.
    cgroup: Path | None = None  # The one whose limit was reached.
    victim_cgroup: Path | None = None
    limit_bytes: int | None = None
    invoker: ProgramName | None = None  # The thread whose allocation failed.
    holders: tuple[MemoryHolder, ...] = ()  # The largest tasks, largest first.


class LogEntry(Struct, frozen=True, omit_defaults=True):
    """A message and its repeats. The names come before `text`, so that the anonymizer knows them
    when it meets them there."""

    kind: Plain
    time_ns: int  # Of the first message, on the samples' clock. It may be negative.
    last_ns: int
    count: int = 1
    is_old: bool = False  # The first message was logged before the agent started.
    pid: int | None = None  # For a hung task, a crash or a split lock, the thread's id.
    task: ProgramName | None = None
    vm: VmKey | None = None  # The VM of that process, if the agent has seen it run.
    vm_name: VmName | None = None  # Also known for some VMs that were killed earlier.
    device: DeviceName | None = None  # A block device, or an NVMe controller.
    device_number: DeviceNumber | None = None
    array: DeviceName | None = None  # The one that `device` is a member of.
    session: Plain | None = None  # An iSCSI session or a Fibre Channel port, as sysfs names it.
    server: Address | None = None  # A name or an address, as it was mounted.
    link: LinkName | None = None
    master: LinkName | None = None  # The bond or bridge of `link`.
    binary: Path | None = None  # The program or library in which a thread crashed.
    oom: OomKill | None = None
    text: Text = ""  # The part of the last message that vmtop recognizes.
    unknown_text: Identifier = ""  # Of kind OTHER. It may hold any name, so it is replaced whole.


class FormerPort(Struct, frozen=True, omit_defaults=True):
    """A link that may have left a bridge before the agent started. Only a Linux bridge logs its
    name. A port of Open vSwitch shows as promiscuous mode, as a packet capture does."""

    left_ns: int
    bridge: LinkName | None = None
    joined_ns: int | None = None


class KernelLog(Struct, frozen=True):
    entries: dict[int, LogEntry]  # The latest ones, numbered in the order of their first messages.
    lost: int = 0  # Messages that the kernel overwrote before they were read.
    former_ports: dict[LinkName, FormerPort] = {}


KMSG = Source("kmsg", KernelLog)
