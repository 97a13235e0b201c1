"""What the collectors know of a VM among themselves."""

from dataclasses import dataclass, field

from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.fds import Fds, count_vcpus
from vmtop.sample.vms import Process, Vm


@dataclass(frozen=True)
class Roles:
    """Which thread does what."""

    vcpus: dict[int, int] = field(default_factory=dict)  # Thread id by vCPU index.
    iothreads: tuple[int, ...] = ()
    vhosts: tuple[int, ...] = ()


@dataclass(eq=False, slots=True)
class Guest:
    key: str
    directory: str  # In /proc.
    start_ticks: int
    config: Config
    vm: Vm
    fds: Fds | None
    label: str = ""  # Its name, with a suffix if another VM has that too.
    kernel_vhosts: tuple[int, ...] = ()
    examined_at: int | None = None  # Its CPU time when its open files were last read.
    # From the space collector:
    storage_hangs: bool = False
    full_images: frozenset[str] = frozenset()  # Those on a filesystem that has no room left.
    # From the thread collector:
    tids: frozenset[int] = frozenset()
    roles: Roles = Roles()
    process: Process | None = None
    looked_ns: int = 0  # When that was true.
    emulator_ns: int | None = None  # Run time of the main thread and the iothreads.
    # From QMP or libvirt, for threads that have no telling names:
    told_roles: Roles = Roles()
    files_changed: bool = False
    io_flows: bool = False
    may_be_blocked: bool = True
    # From debugfs, and from ftrace while it reads every event:
    exits_in_debugfs: bool = False
    exits_in_trace: bool = False
    exits_in_monitor: bool = False
    exits_sampled: bool = False  # kvm_exit fires for it, too often to read every event.

    def uses_our_libvirt(self) -> bool:
        """KubeVirt has a libvirt in each pod, with no read-only socket."""
        return self.config.libvirt and self.vm.manager != "kubevirt"

    def needs_exits(self) -> bool:
        """Asking QEMU for exits interrupts every vCPU, so the kernel's sources go first."""
        return self.vm.accelerator == "kvm" and not (self.exits_in_debugfs or self.exits_in_trace)

    def needs_perf(self) -> bool:
        return self.exits_sampled and not (self.exits_in_debugfs or self.exits_in_monitor)

    def has_started(self) -> bool:
        """QEMU makes its vCPUs only after every socket that waits for a client has had one."""
        return bool(self.roles.vcpus) or count_vcpus(self.fds or {}) > 0

    def vcpu_ns(self) -> int | None:
        if self.process is None or not self.process.vcpus:
            return None
        return sum(thread.run_ns for thread in self.process.vcpus.values())


class Guests:
    """The discovery collector replaces `all` whole, so any thread may read it. It does so only
    when a VM has come, gone or changed."""

    def __init__(self) -> None:
        self.all: tuple[Guest, ...] = ()
        self.complete = False  # Until then, `all` has only those that were found first.
