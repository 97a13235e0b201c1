"""What QEMU reports about a VM, over QMP or through libvirt."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.exits import PciRegion
from vmtop.sample.names import (
    DriveName,
    Plain,
    Text,
    VmKey,
)
from vmtop.sample.vms import Drive, Service


class DriveCounters(Struct, frozen=True):
    reads: int
    read_bytes: int
    read_ns: int
    writes: int
    write_bytes: int
    write_ns: int
    flushes: int
    flush_ns: int


class Job(Struct, frozen=True, omit_defaults=True):
    """A block job, or the migration."""

    kind: Plain  # mirror, commit, stream, backup or migration
    status: Plain
    remaining_bytes: int | None = None
    total_bytes: int | None = None
    moved_bytes: int | None = None  # Including what was sent again.
    limit_bytes_per_s: int | None = None
    dirtied_bytes_per_s: int | None = None  # As QEMU measured it over the last pass.
    passes: int | None = None
    elapsed_ms: int | None = None


MIGRATION = "migration"
IO_ERROR, NO_SPACE = "io-error", "nospace"  # A run state, and the status of the drive at fault.
NO_CLIENT = "QEMU accepts no client"
SILENCES = ("no answer", NO_CLIENT)  # The details that mean that QEMU itself does not respond.
ENDED = ("completed", "failed", "cancelled", "concluded")  # The final statuses of a job.


class GuestSwap(Struct, frozen=True):
    """The last two reports of a guest's balloon driver, which come at a pace of their own."""

    in_bytes: int  # Read from the guest's own swap since it booted.
    reported_s: int  # On the host's wall clock.
    earlier_bytes: int | None = None
    earlier_s: int | None = None


class OverdueReport(Struct, frozen=True):
    """The last report of a running guest's balloon driver, which has missed two since."""

    reported_s: int  # On the host's wall clock.
    period_s: int
    total_bytes: int | None = None  # The guest's MemTotal and MemAvailable.
    available_bytes: int | None = None


class Monitor(Struct, frozen=True, omit_defaults=True):
    """One VM's latest answer.

    If `io_ns` or `exits_ns` is None, the threads that advance those counters have not run since
    they were read, so the counters are still valid at `Monitors.checked_ns`.
    """

    status: Plain
    detail: Text = ""  # Why it failed; or, if OK, what was not queried and why.
    state: Plain | None = None
    drives: dict[DriveName, Drive] = {}
    io: dict[DriveName, DriveCounters] | None = None
    io_ns: int | None = None
    exits: dict[Plain, int] | None = None
    exits_ns: int | None = None
    reason: Plain | None = None  # libvirt's reason for the state.
    failures: dict[DriveName, int] | None = None
    jobs: dict[DriveName, Job] = {}  # As of io_ns.
    services: tuple[Service, ...] | None = None
    balloon_bytes: int | None = None  # The memory that the balloon leaves the guest.
    memory_bytes: int | None = None  # With the DIMMs and virtio-mem blocks that are plugged in now.
    guest_swap: GuestSwap | None = None
    pci_regions: tuple[PciRegion, ...] = ()  # As of its last storm of MMIO.
    overdue_report: OverdueReport | None = None

    @property
    def lists_drives(self) -> bool:
        """Whether `drives` are all of the VM's disks, even if there are none."""
        return self.io is not None or bool(self.drives)


class Monitors(Struct, frozen=True):
    checked_ns: int
    vms: dict[VmKey, Monitor]


QMP = Source("qmp", Monitors)
LIBVIRT = Source("libvirt", Monitors)
