"""VMs as /proc shows them. Every source keys a VM by "PID@START_TIME", which is never reused."""

from msgspec import Struct

from vmtop.sample.core import Source


class Drive(Struct, frozen=True):
    file: str | None = None
    cache_mode: str | None = None  # As configured; the guest may have switched its write cache.


class Nic(Struct, frozen=True):
    mac: str | None = None
    macvtap: bool = False


class Vm(Struct, frozen=True):
    pid: int
    name: str
    accelerator: str | None = None
    vcpus: int | None = None
    memory_bytes: int | None = None
    netns: str = ""  # Empty for the host's own network namespace.
    nics: dict[str, Nic] | None = None  # By host interface; None where fds are unreadable.
    macs: tuple[str, ...] = ()
    drives: dict[str, Drive] = {}
    devices: tuple[str, ...] = ()  # major:minor of the block devices under its open images.


class Vms(Struct, frozen=True):
    vms: dict[str, Vm]


class ThreadTimes(Struct, frozen=True):
    tid: int
    run_ns: int
    wait_ns: int  # Runnable, but off the CPU. The kernel adds a wait when it ends.
    guest_ns: int | None = None


class Process(Struct, frozen=True):
    state: str  # The letter in /proc/PID/stat.
    cpu_ns: int  # All threads, ended ones too.
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    vcpus: dict[int, ThreadTimes] = {}  # By vCPU index; empty unless all of them are known.
    iothreads: dict[int, ThreadTimes] = {}  # By thread id.
    halted: bool = False  # Its first vCPU sleeps inside KVM, so the guest is not paused.


class Processes(Struct, frozen=True):
    vms: dict[str, Process]


VMS = Source("vms", Vms)
THREADS = Source("threads", Processes)
