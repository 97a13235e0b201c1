"""Block devices: their counters from /proc/diskstats, and how they are stacked."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    DeviceName,
    DeviceNumber,
    Path,
    Plain,
)


class DiskCounters(Struct, frozen=True):
    """A line of /proc/diskstats, in its order. Old kernels lack discards and flushes."""

    reads: int
    reads_merged: int
    read_sectors: int
    read_ms: int
    writes: int
    writes_merged: int
    write_sectors: int
    write_ms: int
    in_flight: int
    busy_ms: int
    weighted_ms: int
    discards: int | None = None
    discards_merged: int | None = None
    discard_sectors: int | None = None
    discard_ms: int | None = None
    flushes: int | None = None
    flush_ms: int | None = None


class DiskLayout(Struct, frozen=True):
    kind: Plain  # disk, partition, dm, md, loop, zvol or multipath
    label: Path | None = None  # The mapper name, or a loop device's file.
    below: tuple[DeviceName, ...] = ()  # The devices that count its I/O a second time.
    paths: bool = False  # Whether it is a dm-multipath device, whose `below` are paths to one disk.
    is_lv: bool = False  # Whether it is a logical volume of LVM.
    volume: DeviceNumber | None = None  # The filesystem that holds a loop device's file.


class Stall(Struct, frozen=True):
    """The state of a device that has requests in flight and completed none since the last
    reading."""

    real: bool | None  # False for a count that the kernel leaked; None if unknown.
    completed_ns: int | None  # The last reading that showed a completion.


class Disk(Struct, frozen=True):
    number: DeviceNumber
    counters: DiskCounters
    layout: DiskLayout
    stall: Stall | None = None


class Disks(Struct, frozen=True):
    devices: dict[DeviceName, Disk]


DISKSTATS = Source("diskstats", Disks)
