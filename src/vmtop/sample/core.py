"""The envelope: one sample holds the latest reading of every source."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

# Statuses are plain strings, so that a reader survives one that it has never heard of.
OK = "ok"
STARTING = "starting"  # No answer yet.
STALE = "stale"  # It should answer, and does not.
PARTIAL = "partial"  # It works for some VMs or facts; the detail names the rest.
DENIED = "denied"
MISSING = "missing"
UNUSED = "unused"  # Nothing on this host needs it.
ERROR = "error"


@dataclass(frozen=True)
class Source(Generic[T]):
    """The name of a source, tied to the type of its data."""

    name: str
    data_type: type[T]


class Reading(Struct, Generic[T], frozen=True):
    """One answer of one source. `seq` and `time_ns` stay put until it answers again."""

    seq: int = 0
    time_ns: int = 0
    cost_ns: int = 0
    status: str = STARTING
    detail: str = ""
    fix: str = ""
    data: T | None = None


class Sample(Struct, frozen=True):
    """One tick. `time_ns` is monotonic, here and in every reading; `wall_ns` only labels it.

    Sample 0 is a preview for the first paint. No rate is taken from it.
    """

    seq: int
    time_ns: int
    wall_ns: int
    interval_s: float
    host: str
    boot_id: str
    zone: str
    utc_offset_s: int
    sources: dict[str, Reading[Any]]

    def reading(self, source: Source[T]) -> Reading[T]:
        return self.sources.get(source.name) or Reading(status=MISSING)
