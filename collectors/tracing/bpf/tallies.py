"""What the BPF programs and the agent share: one map of aggregated events, and its constants."""

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.collectors.tracing.bpf.kernel import Map

SIZE = 32768
_KEY, _VALUE = "4I", "4Q16s"

Kind = enum.IntEnum(
    "Kind",
    "DEVICE QUEUE HOST FLUSH NEW_DEVICE EXIT EXIT_TIME USER_EXIT USER_TIME PORT WAIT HELD "
    "STEP VOTE REQUEST STACK LOCK CALL",
)
Setting = enum.IntEnum("Setting", "EXITS_OPENED RUNQ_OPENED LOCKS_OPENED TARGET LEARNED")
Counter = enum.IntEnum("Counter", "LOST EXITS RUNQ LOCKS")


class Tally(NamedTuple):
    """One entry of the map. The meaning of `who`, `a`, `b` and `extra` depends on `kind`."""

    kind: int
    who: int
    a: int
    b: int
    n: int
    total_ns: int
    max_ns: int
    extra: int
    comm: bytes


def defines(*enums: type[enum.IntEnum]) -> dict[str, int]:
    return {f"{each.__name__.upper()}_{m.name}": m.value for each in enums for m in each}


def take_tallies(fd: int) -> Iterator[Tally]:
    for keys, values in Map(fd, _KEY, _VALUE).take_all():
        pairs = zip(struct.iter_unpack(_KEY, keys), struct.iter_unpack(_VALUE, values), strict=True)
        for key, value in pairs:
            yield Tally(*key, *value)
