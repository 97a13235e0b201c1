"""A sample, which holds the latest reading of every source."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct

from vmtop.sample.names import (
    HostName,
    Identifier,
    Plain,
    Text,
)

T = TypeVar("T")

# Statuses are plain strings, so that an older reader accepts a new one.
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
    """One result of one source. `seq` and `time_ns` stay the same until its next result."""

    seq: int = 0
    time_ns: int = 0
    cost_ns: int = 0
    status: Plain = STARTING
    detail: Text = ""
    fix: Text = ""
    data: T | None = None


class Sample(Struct, frozen=True):
    """One tick. `time_ns` is monotonic, here and in every reading; `wall_ns` is for display only.

    Sample 0 is a preview for the first paint. No rate is taken from it.
    """

    seq: int
    time_ns: int
    wall_ns: Annotated[int, Meta(ge=0, le=2**32 * 10**9)]
    interval_s: Annotated[float, Meta(ge=0.001, le=86400)]
    host: HostName
    boot_id: Identifier
    zone: Plain
    utc_offset_s: Annotated[int, Meta(gt=-86400, lt=86400)]
    sources: dict[Plain, Reading[Any]]
    run: int = 0  # Differs for each run of the agent.

    def reading(self, source: Source[T]) -> Reading[T]:
        return self.sources.get(source.name) or Reading(status=MISSING)
