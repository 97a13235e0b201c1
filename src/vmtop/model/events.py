"""What changed between two samples."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from vmtop.sample.core import ERROR, OK, STALE, Sample, Source
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.layers import LAYERS
from vmtop.sample.monitor import LIBVIRT, QMP
from vmtop.sample.net import LINKS
from vmtop.sample.profile import PROFILE
from vmtop.sample.spell import spell_duration
from vmtop.sample.vms import THREADS, VMS

T = TypeVar("T")
K = TypeVar("K")

INFO, WARNING, CRITICAL = "info", "warning", "critical"
DEAD_STATES = ("stopped", "io-error", "internal-error", "guest-panicked", "watchdog")
MAX_EVENTS = 200  # In one interval.
CLOCK_JUMP_S = 2


class EventRow(Struct, gc=False):
    kind: str
    text: str
    severity: str = INFO
    vm: str | None = None


def derive_events(old: Sample, new: Sample) -> list[EventRow]:
    parts = (_clock, _vms, _signals, _monitors, _disks, _links, _sources, _probes)
    events = itertools.chain.from_iterable(part(old, new) for part in parts)
    rows = list(itertools.islice(events, MAX_EVENTS))
    if rest := sum(1 for _ in events):
        rows.append(EventRow("more", f"{rest:,} more events", WARNING))
    return rows


def _changed(source: Source[T], old: Sample, new: Sample) -> tuple[T, T] | None:
    """A source with no data tells of no change."""
    before, after = old.reading(source).data, new.reading(source).data
    return None if before is None or after is None or before is after else (before, after)


def _pairs(before: Mapping[K, T], after: Mapping[K, T]) -> Iterator[tuple[K, T | None, T | None]]:
    yield from ((key, was, None) for key, was in before.items() if key not in after)
    yield from ((key, before.get(key), now) for key, now in after.items())


def _clock(old: Sample, new: Sample) -> Iterator[EventRow]:
    jump_s = (new.wall_ns - old.wall_ns - new.time_ns + old.time_ns) / 1e9
    if jump_s > CLOCK_JUMP_S:
        text = f"The clock jumped {spell_duration(jump_s)} ahead, or the host was suspended"
        yield EventRow("clock", text, WARNING)
    elif jump_s < -CLOCK_JUMP_S:
        yield EventRow("clock", f"The clock was set back by {spell_duration(jump_s)}", WARNING)


def _vms(old: Sample, new: Sample) -> Iterator[EventRow]:
    if found := _changed(VMS, old, new):
        for _, was, now in _pairs(found[0].vms, found[1].vms):
            if was and not now:
                yield EventRow("vm-ended", f"{was.name} ended", WARNING, was.name)
            elif now and not was:
                yield EventRow("vm-started", f"{now.name} started", INFO, now.name)
            elif was and now and was.vcpus and now.vcpus and was.vcpus != now.vcpus:
                text = f"{now.name} went from {was.vcpus} to {now.vcpus} vCPUs"
                yield EventRow("vcpus", text, INFO, now.name)


def _name(sample: Sample, key: str) -> str | None:
    vms = sample.reading(VMS).data
    return vms.vms[key].name if vms and key in vms.vms else None


def _signals(old: Sample, new: Sample) -> Iterator[EventRow]:
    if found := _changed(THREADS, old, new):
        for key, now in found[1].vms.items():
            was = found[0].vms.get(key)
            if was and (was.state == "T") != (now.state == "T") and (name := _name(new, key)):
                if now.state == "T":
                    yield EventRow("vm-state", f"{name} was stopped by a signal", CRITICAL, name)
                else:
                    yield EventRow("vm-state", f"{name} was continued", INFO, name)


def _monitors(old: Sample, new: Sample) -> Iterator[EventRow]:
    for before, after in filter(None, (_changed(source, old, new) for source in (QMP, LIBVIRT))):
        for key, now in after.vms.items():
            was = before.vms.get(key)
            if not (was and was.status == now.status == OK):
                continue
            if now.state and was.state != now.state and (name := _name(new, key)):
                severity = CRITICAL if now.state in DEAD_STATES else WARNING
                text = f"{name} went from {was.state} to {now.state}"
                yield EventRow("vm-state", text, INFO if now.state == "running" else severity, name)
            if was.drives.keys() != now.drives.keys() and (name := _name(new, key)):
                for drive, had, has in _pairs(was.drives, now.drives):
                    if not (had and has):
                        text = f"{name} {'got' if has else 'lost'} disk {drive}"
                        yield EventRow("vm-disk", text, INFO, name)


def _disks(old: Sample, new: Sample) -> Iterator[EventRow]:
    if found := _changed(DISKSTATS, old, new):
        for name, was, now in _pairs(found[0].devices, found[1].devices):
            if not (was and now):
                text = f"Device {name} {'appeared' if now else 'is gone'}"
                yield EventRow("device", text, INFO if now else WARNING)


def _links(old: Sample, new: Sample) -> Iterator[EventRow]:
    if found := _changed(LINKS, old, new):
        for _, was, now in _pairs(found[0].links, found[1].links):
            if was and not now:
                yield EventRow("link", f"Link {was.name} was removed")
            elif now and not was:
                yield EventRow("link", f"Link {now.name} was added")
            elif was and now and was.state != now.state:
                text = f"Link {now.name} went from {was.state} to {now.state}"
                yield EventRow("link", text, WARNING if was.state == "up" else INFO)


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
    if layers and not (was and was.began_ns == layers.began_ns) and (name := _name(new, layers.vm)):
        yield EventRow("layers", f"The finer layers of {name} are being timed", INFO, name)
