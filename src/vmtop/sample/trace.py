"""Running totals of what came through trace_pipe."""

import math

from msgspec import Struct

from vmtop.sample.core import Source

BUCKETS_PER_OCTAVE = 8


def bucket_of(latency_us: int) -> int:
    return int(math.log2(max(latency_us, 1)) * BUCKETS_PER_OCTAVE)


def bucket_middle_us(bucket: int) -> float:
    """Within 4.5% of every latency in the bucket."""
    return math.pow(2, (bucket + 0.5) / BUCKETS_PER_OCTAVE)


class Latencies(Struct, frozen=True):
    buckets: dict[int, int]
    max_us: int | None  # Since the reading before.
    sampled: bool  # Some requests since the reading before were left out.


class VmExits(Struct, frozen=True):
    reasons: dict[str, int] = {}  # kvm_exit
    user_reasons: dict[str, int] = {}  # kvm_userspace_exit
    ports: dict[str, int] = {}  # kvm_pio


class ExitTrace(Struct, frozen=True):
    """Counts are scaled up by the time that tracing was off, and by the events that were lost."""

    covered_ns: int  # The time that the counts stand for.
    open_ns: int  # The part of it in which tracing was on.
    seen: int
    lost: int
    vms: dict[str, VmExits]


class BlockTrace(Struct, frozen=True):
    lost: int
    devices: dict[str, Latencies]  # By major:minor.


class Trace(Struct, frozen=True):
    exits: ExitTrace | None
    block: BlockTrace | None


FTRACE = Source("ftrace", Trace)
