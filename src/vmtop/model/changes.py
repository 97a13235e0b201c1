"""Collects all events between two samples, and derives the host's own events."""

import itertools
from collections.abc import Iterator

from vmtop.formatting import format_duration
from vmtop.model.events import INFO, WARNING, EventRow, changed, pairs, vm_name
from vmtop.model.net.events import net_events
from vmtop.model.vms.events import vm_events
from vmtop.sample.core import ERROR, STALE, Sample
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.layers import LAYERS
from vmtop.sample.profile import PROFILE

MAX_EVENTS = 200  # Per interval.
CLOCK_JUMP_S = 2


def derive_events(old: Sample, new: Sample) -> list[EventRow]:
    parts = (_clock, vm_events, _disks, _sources, _probes, net_events)
    events = itertools.chain.from_iterable(part(old, new) for part in parts)
    rows = list(itertools.islice(events, MAX_EVENTS))
    if rest := sum(1 for _ in events):
        rows.append(EventRow("more", f"{rest:,} more events", WARNING))
    return rows


def _clock(old: Sample, new: Sample) -> Iterator[EventRow]:
    jump_s = (new.wall_ns - old.wall_ns - new.time_ns + old.time_ns) / 1e9
    if jump_s > CLOCK_JUMP_S:
        text = f"The clock jumped {format_duration(jump_s)} ahead, or the host was suspended"
        yield EventRow("clock", text, WARNING)
    elif jump_s < -CLOCK_JUMP_S:
        yield EventRow("clock", f"The clock was set back by {format_duration(jump_s)}", WARNING)


def _disks(old: Sample, new: Sample) -> Iterator[EventRow]:
    if found := changed(DISKSTATS, old, new):
        for name, was, now in pairs(found[0].devices, found[1].devices):
            if not (was and now):
                text = f"Device {name} {'appeared' if now else 'is gone'}"
                yield EventRow("device", text, INFO if now else WARNING)


def _sources(old: Sample, new: Sample) -> Iterator[EventRow]:
    for name, now in new.sources.items():
        was = old.sources.get(name)
        if was and (was.status in (STALE, ERROR)) != (now.status in (STALE, ERROR)):
            if now.status in (STALE, ERROR):
                yield EventRow("source", f"{name} {now.status}: {now.detail}", WARNING)
            else:
                yield EventRow("source", f"{name} has recovered")


def _probes(old: Sample, new: Sample) -> Iterator[EventRow]:
    before, profile = old.reading(PROFILE).data, new.reading(PROFILE).data
    if profile and not (before and before.ended_ns == profile.ended_ns):
        yield EventRow(
            "profile", f"A profile of {profile.vm or 'the host'} is ready", INFO, profile.vm
        )
    was, layers = old.reading(LAYERS).data, new.reading(LAYERS).data
    if (
        layers
        and not (was and was.began_ns == layers.began_ns)
        and (name := vm_name(new, layers.vm))
    ):
        yield EventRow("layers", f"The finer layers of {name} are being timed", INFO, name)
