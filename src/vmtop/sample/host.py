"""The host's CPU time, memory and pressure, and its busiest processes."""

from typing import Annotated

from msgspec import Meta, Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    Plain,
    ProgramName,
)


class CpuTimes(Struct, frozen=True):
    """Summed over all CPUs. The parts do not overlap: guest time is taken out of user time."""

    user_ms: int
    system_ms: int
    guest_ms: int
    iowait_ms: int
    steal_ms: int
    idle_ms: int


class Arc(Struct, frozen=True):
    """ZFS's cache. The kernel does not count it as available, although it shrinks on demand."""

    size_bytes: int
    target_bytes: int | None = None
    min_bytes: int | None = None
    max_bytes: int | None = None
    hits: int | None = None
    misses: int | None = None
    io_hits: int = 0  # From ZFS 2.2: reads of a block that was still on its way from the disk.


class Host(Struct, frozen=True):
    cpus: int
    cpu: CpuTimes
    memory_bytes: int
    available_bytes: int
    swap_bytes: int
    swap_used_bytes: int
    stalled_us: dict[Plain, int]  # PSI's "some" total, by resource; empty without PSI.
    load: Annotated[float, Meta(ge=0, le=1e9)] | None
    has_kvm: bool
    uptime_ms: int | None = None
    own_ns: int | None = None  # CPU time of the agent and its viewer.
    idle_fell: bool = False  # Idle and iowait time together are less than in the last reading.
    arc: Arc | None = None


class Program(Struct, frozen=True, omit_defaults=True):
    name: ProgramName
    cpu_ns: int
    runs_on: int | None = None  # Its CPU, if it has one thread and that is runnable.


class Programs(Struct, frozen=True):
    """The busiest processes other than VMs, by pid. Empty unless such processes use much CPU in
    total."""

    programs: dict[int, Program]


PROGRAMS = Source("programs", Programs)
HOST = Source("host", Host)
