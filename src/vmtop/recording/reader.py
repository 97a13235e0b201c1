"""Decodes the samples of a recording."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from vmtop.recording.codec import ClockDecoder, Decoder, Unreadable
from vmtop.recording.format import LEAD_IN, Record
from vmtop.recording.recording import Cursor, Loss, Recording
from vmtop.sample.core import Sample, Source
from vmtop.sample.net import NETDEV
from vmtop.sample.trace import BPF, FTRACE
from vmtop.sample.vms import THREADS
from vmtop.sample.wire.patch import Parts, Path, without
from vmtop.sample.wire.tree import Inflater, Tree

# The sources that are large, and change in nearly every sample.
_BULKY: tuple[Source[Any], ...] = (THREADS, NETDEV, BPF, FTRACE)
BULK: Parts = {
    "sources": {
        **{source.name: {"data": True} for source in (THREADS, NETDEV)},
        **{source.name: {"data": {"block": True}} for source in (BPF, FTRACE)},
    }
}


def _of_traces(*paths: Path) -> tuple[Path, ...]:
    return tuple(("sources", each.name, "data", *path) for each in (BPF, FTRACE) for path in paths)


# Two thirds of a busy host's samples. Only a frame's latency distributions need them.
_RUNQ_BUCKETS: Path = ("runq", "vms", None, "waits", "buckets")
VM_HISTOGRAMS = _of_traces(("block", "vms"), _RUNQ_BUCKETS)
VM_HISTOGRAMS_BUT_DEVICE = _of_traces(
    *(("block", "vms", None, measure, "buckets") for measure in ("host", "queue")), _RUNQ_BUCKETS
)


class Skipped(NamedTuple):
    """What a reader has no use for, and is not decoded."""

    paths: Sequence[Path]
    until_us: float = math.inf  # The time of a key.


NOTHING = Skipped(())


class Entry(NamedTuple):
    time_us: int
    lead_in: bool
    tree: Tree
    sample: Sample


class Reader:
    """Yields the samples from `from_us` on, omitting the BULK parts before `whole_from_us`."""

    def __init__(
        self,
        recording: Recording,
        from_us: int = 0,
        on_loss: Callable[[Loss], None] = lambda _: None,
        whole_from_us: int = 0,
        skipped: Skipped = NOTHING,
    ) -> None:
        self.cursor, self._from_us, self._on_loss = Cursor(recording, from_us), from_us, on_loss
        self.recording = recording
        self._decoder, self._inflate = Decoder(), Inflater()
        self._skipped = skipped
        self._failing, self._good_us, self._whole_from_us = False, 0, whole_from_us

    def read(self) -> Iterator[Entry]:
        for item in self.cursor.read():
            if isinstance(item, Loss):
                self._on_loss(item)
            elif item.is_sample:
                try:
                    in_place = item.time_us <= self._whole_from_us and BULK
                    in_place = item.time_us <= self._from_us or in_place
                    paths = self._skipped.paths if item.time_us < self._skipped.until_us else ()
                    tree = self._decoder.decode(item, in_place, paths)
                    tree = without(tree, item.time_us < self._whole_from_us and BULK)
                    sample = self._inflate(tree) if item.time_us >= self._from_us else None
                except (Unreadable, msgspec.ValidationError, RecursionError) as error:
                    if not self._failing:
                        self._on_loss(Loss(self._good_us, f"a sample is unreadable ({error})"))
                    self._failing = True
                    continue
                self._failing, self._good_us = False, item.time_us
                if sample:
                    yield Entry(item.time_us, bool(item.flags & LEAD_IN), tree, sample)


def utc_offset_at(recording: Recording, time_us: int) -> int:
    """That of the last readable sample at or before the time, or else of the next one."""
    decoder, found = ClockDecoder(), None
    for item in Cursor(recording, time_us).read():
        if isinstance(item, Record) and item.is_sample:
            if item.time_us > time_us and found is not None:
                break
            with contextlib.suppress(Unreadable):
                decoder.decode(item)
                found = decoder.utc_offset_s
    return found or 0


def renews_bulk(samples: Sequence[Sample]) -> bool:
    """Whether every bulky source has a new reading within `samples`. If so, frames from the last
    of them on do not depend on the BULK parts of any earlier sample."""
    readings = ((samples[0].reading(s), samples[-1].reading(s)) for s in _BULKY)
    return all(new.data is None or new.time_ns != old.time_ns for old, new in readings)
