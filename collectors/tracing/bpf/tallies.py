"""What the BPF programs and the agent share: a map of aggregated events, and its constants."""

import enum
import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.collectors.tracing.bpf.kernel import Map
from vmtop.collectors.tracing.totals.accumulators import Counts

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


class Group(NamedTuple):
    """The tallies that differ only in `b`, which is a histogram's bucket for most kinds."""

    kind: int
    who: int
    a: int
    counts: Counts
    extra: int
    comm: bytes


def grouped(tallies: list[Tally]) -> Iterator[Group]:
    for key, alike in itertools.groupby(sorted(tallies), operator.itemgetter(0, 1, 2)):
        *_, buckets, counts, totals_ns, maxima_ns, extras, comms = zip(*alike, strict=True)
        sums = Counts(buckets, counts, sum(totals_ns), max(maxima_ns))
        yield Group(key[0], key[1], key[2], sums, sum(extras), max(comms))


def defines(*enums: type[enum.IntEnum]) -> dict[str, int]:
    return {f"{each.__name__.upper()}_{m.name}": m.value for each in enums for m in each}


def take_tallies(tallies: Map) -> list[Tally]:
    """A busy host has thousands a second, so no Python code runs for each."""
    fields = itertools.starmap(operator.add, tallies.items(remove=True))
    return list(map(tuple.__new__, itertools.repeat(Tally), fields))
