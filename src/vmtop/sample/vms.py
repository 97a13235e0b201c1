"""VMs as /proc shows them. Every source keys a VM by "PID@START_TIME", which is never reused."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    DeviceNumber,
    DriveName,
    LinkName,
    Mac,
    Path,
    Plain,
    VmKey,
    VmName,
)


class Drive(Struct, frozen=True):
    file: Path | None = None
    cache_mode: Plain | None = None  # As configured; the guest may have switched its write cache.


class Nic(Struct, frozen=True):
    mac: Mac | None = None
    macvtap: bool = False


class Image(Struct, frozen=True):
    """Where an open file is."""

    device: DeviceNumber | None
    mount: Path | None = None  # None if the file is itself a device.
    filesystem: Plain | None = None


class Vm(Struct, frozen=True):
    pid: int
    name: VmName
    accelerator: Plain | None = None
    vcpus: int | None = None
    memory_bytes: int | None = None
    netns: Plain = ""  # Empty for the host's own network namespace.
    nics: dict[LinkName, Nic] | None = None  # By host interface; None where fds are unreadable.
    macs: tuple[Mac, ...] = ()
    drives: dict[DriveName, Drive] = {}
    devices: tuple[DeviceNumber, ...] = ()  # The block devices under its open images.
    images: dict[Path, Image] = {}


class Vms(Struct, frozen=True):
    vms: dict[VmKey, Vm]


class ThreadTimes(Struct, frozen=True):
    tid: int
    run_ns: int
    wait_ns: int  # Runnable, but off the CPU. The kernel adds a wait when it ends.
    guest_ns: int | None = None


class Process(Struct, frozen=True):
    state: Plain  # The letter in /proc/PID/stat.
    cpu_ns: int  # All threads, ended ones too.
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    vcpus: dict[int, ThreadTimes] = {}  # By vCPU index; empty unless all of them are known.
    iothreads: dict[int, ThreadTimes] = {}  # By thread id.
    halted: bool = False  # Its first vCPU sleeps inside KVM, so the guest is not paused.


class Processes(Struct, frozen=True):
    vms: dict[VmKey, Process]


VMS = Source("vms", Vms)
THREADS = Source("threads", Processes)
