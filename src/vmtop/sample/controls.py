"""What governs the CPU and I/O of the processes in a finding, so that its advice can work."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import DeviceName, DeviceNumber, Path, Plain, ProgramName


class ControlGroup(Struct, frozen=True, omit_defaults=True):
    top: Path  # Where its hierarchy is mounted.
    path: Path  # The process's own cgroup.
    is_v2: bool
    # The nearest cgroup that has the controller, in which the process competes. It may be "/".
    effective: Path = "/"


class Autogroup(Struct, frozen=True):
    number: int
    nice: int


class Controlled(Struct, frozen=True, omit_defaults=True):
    name: ProgramName
    cpu_ns: int
    nice: int = 0
    io_bytes: int | None = None
    devices: tuple[DeviceNumber, ...] = ()  # Under the files that it has open.
    cpu: ControlGroup | None = None
    io: ControlGroup | None = None
    # Of its cgroup and those above it, by path: cpu.weight or cpu.shares, and the quota in percent.
    weights: dict[Path, int] = {}
    quota_pcts: dict[Path, int] = {}
    io_limited: Path | None = None  # The nearest of them that has an I/O limit.
    autogroup: Autogroup | None = None  # None if the kernel makes none.


class Controls(Struct, frozen=True, omit_defaults=True):
    """Empty unless the viewer has asked about some processes."""

    processes: dict[int, Controlled] = {}  # By pid.
    schedulers: dict[DeviceName, Plain] = {}  # Of the devices that have an I/O scheduler.
    has_systemd: bool = False


CONTROLS = Source("controls", Controls)
