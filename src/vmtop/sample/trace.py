"""Running totals of tracepoint events, from BPF or trace_pipe."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    DeviceNumber,
    Plain,
    ProgramName,
    VmKey,
)

BUCKETS_PER_OCTAVE = 8
MAX_BUCKET = 64 * BUCKETS_PER_OCTAVE
IDLE, OTHERS = "(idle)", "(others)"  # Placeholders among program names.

Bucket = Annotated[int, Meta(ge=0, le=MAX_BUCKET)]


def bucket_of(latency_us: int) -> int:
    return int(math.log2(max(latency_us, 1)) * BUCKETS_PER_OCTAVE)


def bucket_middle_us(bucket: int) -> float:
    """The bucket's midpoint, which is within 4.5% of every latency in it."""
    return math.pow(2, (bucket + 0.5) / BUCKETS_PER_OCTAVE)


class Latencies(Struct, frozen=True):
    """A latency histogram. Counts are scaled up for requests that were not sampled."""

    buckets: dict[Bucket, int]
    max_us: int | None  # Since the reading before.
    sampled: bool  # Whether some requests since the previous reading were skipped.
    total_ns: int | None = None


class ExitTimes(Struct, frozen=True):
    count: int
    timed: int  # The exits whose end was seen too.
    total_ns: int


class VmExits(Struct, frozen=True):
    reasons: dict[Plain, int] = {}  # kvm_exit
    user_reasons: dict[Plain, int] = {}  # kvm_userspace_exit
    ports: dict[Plain, int] = {}  # kvm_pio
    threads: dict[int, dict[Plain, ExitTimes]] = {}  # From kvm_exit to kvm_entry.
    user_threads: dict[int, dict[Plain, ExitTimes]] = {}  # The part of that in QEMU.
    addresses: dict[Plain, int] = {}  # kvm_mmio and kvm_fast_mmio. Only the latest.


class ExitTrace(Struct, frozen=True):
    """Exits by VM. Counts are scaled up for the time without tracing, and for lost events."""

    covered_ns: int  # The time that the counts represent.
    open_ns: int  # The part of it in which tracing was on.
    seen: int
    lost: int
    vms: dict[VmKey, VmExits]


class Share(Struct, frozen=True):
    """The requests of one VM or program on one device."""

    requests: int = 0
    size_bytes: int = 0
    queue_ns: int = 0
    host_ns: int = 0  # Queue and device.
    flushes: int = 0


class RequestTimes(Struct, frozen=True):
    host: Latencies  # From allocation to completion.
    queue: Latencies  # From allocation to issue.
    device: Latencies  # From issue to completion.


class DeviceUse(Struct, frozen=True):
    host: Latencies
    queue: Latencies
    vms: dict[VmKey, Share]
    programs: dict[ProgramName, Share]
    judged: int  # Requests that were classified as sequential or random.
    sequential: int  # The sequential ones among them.
    # Some requests since the reading before: sector << 17 | sectors << 1 | whether it writes.
    spots: tuple[Annotated[int, Meta(ge=0)], ...]


class BlockTrace(Struct, frozen=True):
    lost: int
    devices: dict[DeviceNumber, Latencies]  # From issue to completion.
    uses: dict[DeviceNumber, DeviceUse] = {}
    vms: dict[VmKey, RequestTimes] = {}
    covered_ns: int | None = None  # As in ExitTrace. If None, the reading's own time serves.


class VmWaits(Struct, frozen=True):
    """The run-queue waits of a VM's vCPUs, iothreads and main loop, and who had the CPU, in ns."""

    waits: Latencies
    vms: dict[VmKey, int]
    programs: dict[ProgramName, int]


class RunqTrace(Struct, frozen=True):
    """Run-queue waits by VM, scaled up as in ExitTrace."""

    covered_ns: int
    open_ns: int
    lost: int
    vms: dict[VmKey, VmWaits]


class VmLockWaits(Struct, frozen=True):
    """A VM's waits for sleeping locks, and how long others waited for the same locks."""

    total_ns: int
    vms: dict[VmKey, int]
    programs: dict[ProgramName, int]


class LockTrace(Struct, frozen=True):
    """Lock waits by VM, scaled up as in ExitTrace."""

    covered_ns: int
    lost: int
    vms: dict[VmKey, VmLockWaits]


class Trace(Struct, frozen=True):
    exits: ExitTrace | None
    block: BlockTrace | None
    runq: RunqTrace | None = None
    probes_ns: int | None = None  # An estimate of the CPU time that BPF programs have taken.
    locks: LockTrace | None = None


FTRACE = Source("ftrace", Trace)
BPF = Source("bpf", Trace)
