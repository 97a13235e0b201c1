"""The VMs that discovery has found, and the tables of facts that other collectors add."""

from dataclasses import dataclass

from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.facts import (
    FactTable,
    MonitorFacts,
    StorageFacts,
    ThreadFacts,
    TraceCoverage,
)
from vmtop.collectors.vms.fds import Fds, count_vcpus
from vmtop.sample.vms import Vm


@dataclass(frozen=True, eq=False, slots=True)
class Guest:
    """Describes one VM. When anything changes, discovery publishes a new one with the same key."""

    key: str
    directory: str  # In /proc.
    start_ticks: int
    config: Config
    vm: Vm
    fds: Fds | None
    keeps_stats_fds: bool
    fs: HostFs
    memory_is_in_ram: bool
    label: str = ""  # The VM's name, with a suffix if another VM has the same name.
    kernel_vhosts: tuple[int, ...] = ()

    def uses_host_libvirt(self) -> bool:
        return self.config.libvirt and not self.vm.no_monitor


class Guests:
    """All that collectors share. Each attribute has one writer, and any thread may read it."""

    def __init__(self) -> None:
        # Discovery replaces `all` only when a VM has started, exited or changed, so readers can
        # compare it by identity.
        self.all: tuple[Guest, ...] = ()
        self.complete = False  # While False, `all` has only the VMs that were found first.
        # Each table is written by the collector that it is named after.
        self.threads = FactTable(ThreadFacts())
        # When `threads` was last known to be current. This changes in every tick, and is kept
        # apart so that a sleeping VM needs no new facts. Read it before `threads`.
        self.threads_checked_ns = FactTable(0)
        self.space = FactTable(StorageFacts())
        self.qmp = FactTable(MonitorFacts())
        self.libvirt = FactTable(MonitorFacts())
        self.debugfs_has_exits = FactTable(False)
        self.ftrace_exits = FactTable[TraceCoverage | None](None)
        self.bpf_exits = FactTable[TraceCoverage | None](None)
        self.ftrace_mmio_storms, self.bpf_mmio_storms = FactTable(False), FactTable(False)

    def find(self, key: str) -> Guest | None:
        return next((guest for guest in self.all if guest.key == key), None)

    def monitor(self, guest: Guest) -> MonitorFacts:
        """A VM is polled through libvirt or over QMP, never both."""
        return (self.libvirt if guest.config.libvirt else self.qmp)[guest.key]

    def needs_monitor_exits(self, guest: Guest) -> bool:
        """Querying QEMU for exits interrupts every vCPU, so the kernel's sources are preferred."""
        key = guest.key
        if guest.vm.accelerator != "kvm" or self.debugfs_has_exits[key]:
            return False
        return (self.bpf_exits[key] or self.ftrace_exits[key]) is not TraceCoverage.COMPLETE

    def has_mmio_storm(self, guest: Guest) -> bool:
        return self.bpf_mmio_storms[guest.key] or self.ftrace_mmio_storms[guest.key]

    def has_sampled_exits(self) -> bool:
        return any(
            table.has(TraceCoverage.SAMPLED) for table in (self.bpf_exits, self.ftrace_exits)
        )

    def needs_perf_exits(self, guest: Guest) -> bool:
        """Whether a sampled trace is the VM's only other source of exits."""
        key = guest.key
        if self.debugfs_has_exits[key]:
            return False
        sampled = (self.bpf_exits[key] or self.ftrace_exits[key]) is TraceCoverage.SAMPLED
        return sampled and not self.monitor(guest).has_exits

    def has_started(self, guest: Guest) -> bool:
        """QEMU creates its vCPUs only after every socket that waits for a client has had one."""
        return bool(self.threads[guest.key].roles.vcpus) or count_vcpus(guest.fds or {}) > 0
