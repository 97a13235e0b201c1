"""What QEMU says of a VM, over QMP or through libvirt."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    DriveName,
    Plain,
    Text,
    VmKey,
)
from vmtop.sample.vms import Drive


class DriveCounters(Struct, frozen=True):
    reads: int
    read_bytes: int
    read_ns: int
    writes: int
    write_bytes: int
    write_ns: int
    flushes: int
    flush_ns: int


class Monitor(Struct, frozen=True):
    """A time of None means that the threads that move those counters have not run since they
    were read, so they still hold at `Monitors.checked_ns`."""

    status: Plain
    detail: Text = ""
    state: Plain | None = None
    drives: dict[DriveName, Drive] = {}
    io: dict[DriveName, DriveCounters] | None = None
    io_ns: int | None = None
    exits: dict[Plain, int] | None = None
    exits_ns: int | None = None


class Monitors(Struct, frozen=True):
    checked_ns: int
    vms: dict[VmKey, Monitor]


QMP = Source("qmp", Monitors)
LIBVIRT = Source("libvirt", Monitors)
