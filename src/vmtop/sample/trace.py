"""Running totals of what came through trace_pipe."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    DeviceNumber,
    Plain,
    VmKey,
)

BUCKETS_PER_OCTAVE = 8

Bucket = Annotated[int, Meta(ge=0, le=64 * BUCKETS_PER_OCTAVE)]


def bucket_of(latency_us: int) -> int:
    return int(math.log2(max(latency_us, 1)) * BUCKETS_PER_OCTAVE)


def bucket_middle_us(bucket: int) -> float:
    """Within 4.5% of every latency in the bucket."""
    return math.pow(2, (bucket + 0.5) / BUCKETS_PER_OCTAVE)


class Latencies(Struct, frozen=True):
    buckets: dict[Bucket, int]
    max_us: int | None  # Since the reading before.
    sampled: bool  # Some requests since the reading before were left out.


class VmExits(Struct, frozen=True):
    reasons: dict[Plain, int] = {}  # kvm_exit
    user_reasons: dict[Plain, int] = {}  # kvm_userspace_exit
    ports: dict[Plain, int] = {}  # kvm_pio


class ExitTrace(Struct, frozen=True):
    """Counts are scaled up by the time that tracing was off, and by the events that were lost."""

    covered_ns: int  # The time that the counts stand for.
    open_ns: int  # The part of it in which tracing was on.
    seen: int
    lost: int
    vms: dict[VmKey, VmExits]


class BlockTrace(Struct, frozen=True):
    lost: int
    devices: dict[DeviceNumber, Latencies]


class Trace(Struct, frozen=True):
    exits: ExitTrace | None
    block: BlockTrace | None


FTRACE = Source("ftrace", Trace)
