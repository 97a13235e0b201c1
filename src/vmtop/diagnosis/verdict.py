"""Decides whether a host without findings may be called well. Every output uses this rule.

OK means that vmtop looked long enough, at the VMs that were asked for, and saw nothing.
"""

import itertools
from collections.abc import Iterator, Sequence

from vmtop.diagnosis.blind_spots import describe
from vmtop.diagnosis.mutes import is_muted
from vmtop.formatting import name_some
from vmtop.model.events import CRITICAL, INFO
from vmtop.model.frame import Frame
from vmtop.model.history import Point
from vmtop.model.sources import SourceRow
from vmtop.model.verdict import BLIND, DEAD_VM, NO_MATCH, PENDING, TOO_SHORT, Doubt, Verdict
from vmtop.model.vms.states import DEAD_STATES
from vmtop.sample.core import MISSING, OK, PARTIAL, STALE, STARTING, UNUSED
from vmtop.sample.monitor import LIBVIRT, QMP, SILENCES
from vmtop.sample.vms import THREADS, VMS

# Most findings need this much time and this many intervals to begin.
ENOUGH_S, ENOUGH_INTERVALS = 2.5, 2
RECENT_S = 1.5  # Some symptoms are intermittent: ARP retries once a second.
# A symptom that has shown this long and this often without a finding is too sparse for one.
DECIDED_S, DECIDED_INTERVALS = 12.0, 4
BLIP_S = 1.5  # Any program that starts, including vmtop, briefly delays vCPUs and requests.

_ALWAYS_NEEDED = ("host", "vms", "threads", "diskstats")
_NEEDED_FOR_VMS = ("resources", "space")
_NEEDED_FOR_NICS = ("netdev", "links", "fdb")
# These lack only what the frame's `unchecked` lists, or what no rule needs. Netlink is missing
# wherever vmtop runs outside the host's network namespace.
_TOLERATED = {("host", PARTIAL), ("threads", PARTIAL), ("links", MISSING), ("fdb", MISSING)}
_DOCTOR = "vmtop doctor"
_LOOK_LONGER = "look for longer, as check does without -n"


def judge(frame: Frame, points: Sequence[Point]) -> Verdict:
    """The verdict on the frame, which must be that of the last point."""
    newest_first = list(itertools.takewhile(lambda p: p.has_rates, reversed(points)))
    # More time does not help while a source or a VM is missing.
    doubts = [*blindness(frame), *unmatched(frame)] or list(_too_short(newest_first))
    if not (has_trouble := any(row.is_trouble for row in frame.findings)):
        doubts += [*_dead_vms(frame), *_pending(frame), *_unsettled_endings(frame)]
    return Verdict(has_trouble).with_doubts(*doubts)


def blindness(frame: Frame) -> list[Doubt]:
    """The sources that the whole host lacks. A single VM's missing source only leaves it
    unchecked."""
    doubts = [*_blind_sources(frame), *_blind_monitors(frame)]
    return doubts or list(_unread_vms(frame))


def _doubt_of(source: SourceRow) -> Doubt:
    if source.status == STARTING:
        return Doubt(TOO_SHORT, f"the source {source.name} is still starting", _LOOK_LONGER)
    return Doubt(BLIND, describe(source), source.fix or _DOCTOR)


def _blind_sources(frame: Frame) -> Iterator[Doubt]:
    sources = {row.name: row for row in frame.sources}
    for name in _ALWAYS_NEEDED if frame.interval_s else ():
        sources.setdefault(name, SourceRow(name, name, MISSING, "the sample does not have it"))
    vms = frame.sample.reading(VMS).data
    has_nics = vms is not None and any(vms.vms[vm.key].nics for vm in frame.vms)
    needed = _ALWAYS_NEEDED + _NEEDED_FOR_VMS * bool(frame.vms) + _NEEDED_FOR_NICS * has_nics
    for source in filter(None, map(sources.get, needed)):
        if source.status not in (OK, UNUSED) and (source.name, source.status) not in _TOLERATED:
            yield _doubt_of(source)


def _unread_vms(frame: Frame) -> Iterator[Doubt]:
    """VMs whose /proc files block, as they do when memory is locked behind hung storage."""
    threads, reading = frame.spans.of(THREADS), frame.sample.reading(THREADS)
    names = [vm.name for vm in frame.vms if vm.key not in threads.after.vms] if threads else []
    # If other VMs have figures, a VM without any has just started or exited.
    if names and (reading.status != OK or len(names) == len(frame.vms)):
        detail = f": {reading.detail}" if reading.status != OK else ""
        yield Doubt(BLIND, f"/proc gives no figures for {name_some(names)}{detail}", _DOCTOR)


def _blind_monitors(frame: Frame) -> Iterator[Doubt]:
    """A source of monitors is blind if it works for none of its VMs."""
    for source in (row for row in frame.sources if row.name in (QMP.name, LIBVIRT.name)):
        if frame.vms and source.status != UNUSED and _works_for_no_vm(frame, source):
            # The source counts a monitor that has not answered yet as working.
            waits = source.status == OK
            yield _doubt_of(SourceRow("", source.name, STARTING, None) if waits else source)


def _works_for_no_vm(frame: Frame, source: SourceRow) -> bool:
    if frame.sample.sources[source.name].data is None:
        return source.status != MISSING and any(vm.monitor is None for vm in frame.vms)
    monitors = frame.spans.monitors
    if any(each.source == source.name and each.monitor.status == OK for each in monitors.values()):
        return False
    own = {key: each.monitor for key, each in monitors.items() if each.source == source.name}
    if not any(vm.key in own for vm in frame.vms):
        return False
    # A QEMU need not have a QMP socket, but libvirt's VMs need their daemon.
    failed = [m for m in own.values() if (source.name, m.status) != (QMP.name, MISSING)]
    # A monitor that is silent may belong to a QEMU that hangs.
    silent = (m.status == STARTING or (m.status == STALE and m.detail in SILENCES) for m in failed)
    return len(failed) > 1 or any(silent)


def unmatched(frame: Frame) -> Iterator[Doubt]:
    reading = frame.sample.reading(VMS)
    if reading.data is not None and reading.status != STARTING:
        for pattern in frame.unmatched_patterns:
            yield Doubt(NO_MATCH, f"no VM matches --vm {pattern}", "vmtop dump vms -n 1 lists them")


def _dead_vms(frame: Frame) -> Iterator[Doubt]:
    """Guests that have crashed. A stopped QEMU is left out, because it becomes a finding."""
    for state in (state for state in DEAD_STATES if state != "stopped"):
        if names := [vm.name for vm in frame.vms if vm.state == state]:
            yield Doubt(DEAD_VM, f"the state of {name_some(names)} is {state}", "see QEMU's log")


def _unsettled_endings(frame: Frame) -> Iterator[Doubt]:
    if names := [vm.name for vm in frame.ended_vms if not vm.is_settled]:
        yield Doubt(PENDING, f"not yet known why {name_some(names)} ended", _LOOK_LONGER)


def _too_short(points: Sequence[Point]) -> Iterator[Doubt]:
    seconds = sum(point.seconds for point in points)
    intervals = sum(point.seconds > 0 for point in points)
    if seconds < ENOUGH_S or intervals < ENOUGH_INTERVALS:
        looked = f"{seconds:.1f} s in {intervals} interval{'s' * (intervals != 1)}"
        needed = f"{ENOUGH_S:g} s in {ENOUGH_INTERVALS}"
        yield Doubt(TOO_SHORT, f"looked for only {looked}, and needs {needed}", _LOOK_LONGER)


def _pending(frame: Frame) -> Iterator[Doubt]:
    """Symptoms that are too recent to have become a finding."""
    for symptom, age_s, seen_s, count in frame.pending:
        is_mild = symptom.kind == "cpu-starved" and symptom.severity != CRITICAL
        is_blip = (is_mild or symptom.is_brief) and seen_s < BLIP_S
        is_decided = seen_s >= DECIDED_S and count >= DECIDED_INTERVALS
        is_open = age_s < RECENT_S and not is_decided and symptom.severity != INFO
        if is_open and not is_blip and not is_muted(symptom):
            yield Doubt(PENDING, f"not yet confirmed: {symptom.summary.rstrip('.')}", _LOOK_LONGER)
