"""The parts of QEMU's replies that vmtop reads."""

import re

from msgspec import Struct

from vmtop.sample.monitor import DriveCounters

_FLASH = re.compile(r"/machine/[\w.-]*flash\d*")
# Flash, and what Proxmox attaches for the time of a backup.
_NO_DISK = re.compile(r"pflash|mtd\d|drive-(efidisk|tpmstate)\d|.*-fleecing$")


class Status(Struct):
    status: str


class Cpu(Struct, rename="kebab"):
    cpu_index: int
    thread_id: int


class Iothread(Struct, rename="kebab"):
    thread_id: int


class Stat(Struct):
    name: str
    value: object


class VcpuStats(Struct):
    stats: list[Stat]


class Accounting(Struct):
    rd_operations: int
    rd_bytes: int
    rd_total_time_ns: int
    wr_operations: int
    wr_bytes: int
    wr_total_time_ns: int
    flush_operations: int
    flush_total_time_ns: int
    failed_rd_operations: int = 0
    failed_wr_operations: int = 0
    failed_flush_operations: int = 0


class Backend(Struct, rename="kebab", kw_only=True):
    device: str = ""  # Empty with -blockdev.
    qdev: str = ""

    def name(self) -> str:
        """The drive's id, or else the id or number of the device that it is plugged into."""
        path = self.qdev.removesuffix("/virtio-backend")
        return self.device or path.rpartition("/")[2]


class Specific(Struct):
    driver: str


class Node(Struct, rename="kebab"):
    parent: "Node | None" = None  # The node that stores this one's data.
    driver_specific: Specific | None = None
    node_name: str = ""
    backing: "Node | None" = None


class BlockStats(Backend):
    stats: Accounting
    node_name: str = ""  # Empty in a drive with no medium.
    parent: Node | None = None
    driver_specific: Specific | None = None
    backing: Node | None = None  # Or the node that this one filters.

    def is_file(self) -> bool:
        """Whether its data ends up in a file or a device of the host."""
        node = Node(self.parent, self.driver_specific)
        while node.parent:
            node = node.parent
        specific = node.driver_specific
        return specific is not None and specific.driver in ("file", "host_device")


def disks_of(backends: list[BlockStats]) -> list[BlockStats]:
    return [
        each
        for each in backends
        if each.node_name and each.name()
        if not (_FLASH.fullmatch(each.qdev) or _NO_DISK.match(each.device))
    ]


def counters_of(backend: BlockStats) -> DriveCounters:
    stats = backend.stats
    return DriveCounters(
        reads=stats.rd_operations,
        read_bytes=stats.rd_bytes,
        read_ns=stats.rd_total_time_ns,
        writes=stats.wr_operations,
        write_bytes=stats.wr_bytes,
        write_ns=stats.wr_total_time_ns,
        flushes=stats.flush_operations,
        flush_ns=stats.flush_total_time_ns,
    )


def failures_of(backend: BlockStats) -> int:
    stats = backend.stats
    return stats.failed_rd_operations + stats.failed_wr_operations + stats.failed_flush_operations


def exits_of(vcpus: list[VcpuStats]) -> dict[str, int] | None:
    totals: dict[str, int] = {}
    for vcpu in vcpus:
        for stat in vcpu.stats:
            if type(stat.value) is int:
                totals[stat.name] = totals.get(stat.name, 0) + stat.value
    return totals if "exits" in totals else None
