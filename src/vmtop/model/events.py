"""The event row, and helpers that compare two samples."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from vmtop.sample.core import Sample, Source
from vmtop.sample.vms import VMS

T = TypeVar("T")
K = TypeVar("K")

# Routine events appear in the event log, but not on the timeline.
ROUTINE, INFO, WARNING, CRITICAL = "routine", "info", "warning", "critical"
SEVERITIES = (CRITICAL, WARNING, INFO)  # Those of findings, worst first.


class EventRow(Struct, gc=False):
    kind: str
    text: str
    severity: str = INFO
    vm: str | None = None
    age_s: float | None = None  # For what happened before the agent started.


def changed(source: Source[T], old: Sample, new: Sample) -> tuple[T, T] | None:
    """The source's data before and after, or None if it is unchanged or missing in either
    sample."""
    before, after = old.reading(source).data, new.reading(source).data
    return None if before is None or after is None or before is after else (before, after)


def pairs(before: Mapping[K, T], after: Mapping[K, T]) -> Iterator[tuple[K, T | None, T | None]]:
    yield from ((key, was, None) for key, was in before.items() if key not in after)
    yield from ((key, before.get(key), now) for key, now in after.items())


def vm_name(sample: Sample, key: str) -> str | None:
    vms = sample.reading(VMS).data
    return vms.vms[key].name if vms and key in vms.vms else None
