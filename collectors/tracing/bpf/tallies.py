"""What the BPF programs and the agent share: a map of aggregated events, and its constants."""

import enum
from typing import NamedTuple

from vmtop.collectors.tracing.bpf.kernel import Map

SLOTS = 8  # Of settings, and of counters.
KEY, VALUE = "4I", "4Q16s"

Kind = enum.IntEnum(
    "Kind",
    "DEVICE QUEUE HOST FLUSH NEW_DEVICE EXIT EXIT_TIME USER_EXIT USER_TIME PORT WAIT HELD "
    "WFE STEP VOTE REQUEST STACK LOCK CALL MMIO",
)
Setting = enum.IntEnum("Setting", "OPENED TARGET LEARNED", start=0)
# After these comes one counter for each map, of the entries that did not fit in it.
Counter = enum.IntEnum("Counter", "LOST EVENTS", start=0)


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


def take_tallies(tallies: Map) -> list[Tally]:
    return [Tally(*key, *value) for key, value in tallies.items(remove=True)]
