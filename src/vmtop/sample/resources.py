"""A VM's CPU and memory placement and cgroup limits, and the space for its images."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Address, DeviceNumber, Path, Plain, VmKey, VmName
from vmtop.sample.vms import IoLimits


class Quota(Struct, frozen=True):
    """The CPU quota of one cgroup."""

    quota_us: int
    period_us: int
    periods: int
    throttled_periods: int
    vcpus: int | None  # The number of vCPUs in the cgroup; None if the main thread is in it too.


class Placement(Struct, frozen=True, omit_defaults=True):
    pins: dict[int, Plain] | None = None  # CPU lists, of the vCPUs that may not run on every CPU.
    vcpu_nodes: tuple[int, ...] | None = None  # The NUMA nodes on which vCPUs last ran.
    memory_nodes: dict[int, int] | None = None  # Bytes.
    thp_bytes: int | None = None
    ksm_bytes: int | None = None
    memory_limit_bytes: int | None = None
    quotas: dict[Path, Quota] | None = None
    io_limits: dict[DeviceNumber, IoLimits] | None = None
    clients: dict[int, tuple[Address, ...]] | None = None  # By the port of a display.
    memory_nodes_source: Plain | None = None
    thp_source: Plain | None = None


FROM_PROC, FROM_CGROUP, FROM_SAMPLE = "proc", "cgroup", "sample"  # Only the last is an estimate.


class IoCounters(Struct, frozen=True):
    reads: int
    read_bytes: int
    writes: int
    write_bytes: int


class CgroupIo(Struct, frozen=True):
    """The I/O of VMs that have no monitor, and a cgroup to themselves."""

    vms: dict[VmKey, dict[DeviceNumber, IoCounters]]


class Container(Struct, frozen=True):
    name: VmName
    cpu_ns: int | None
    memory_bytes: int | None
    tasks: int | None


class Resources(Struct, frozen=True):
    vms: dict[VmKey, Placement]
    containers: dict[int, Container]  # By the inode of its cgroup.


class Space(Struct, frozen=True):
    size_bytes: int
    free_bytes: int  # Without what is reserved for root.

    @property
    def is_full(self) -> bool:
        """A write fails before the very last block is used."""
        return self.free_bytes < min(64 << 20, self.size_bytes * 0.02)


class FileSize(Struct, frozen=True):
    length_bytes: int
    allocated_bytes: int | None = None  # None for a block device.


class Volumes(Struct, frozen=True, omit_defaults=True):
    volumes: dict[DeviceNumber, Space]
    hung: tuple[DeviceNumber, ...]
    files: dict[VmKey, dict[Path, FileSize]] = {}  # Images on devices and local filesystems.


RESOURCES = Source("resources", Resources)
SPACE = Source("space", Volumes)
CGROUP_IO = Source("cgroup_io", CgroupIo)
SOURCES = (RESOURCES, SPACE, CGROUP_IO)
