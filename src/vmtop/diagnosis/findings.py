"""From symptoms to findings. It depends on the last WINDOW points alone, so a replay agrees."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.diagnosis.cpu import starvation
from vmtop.diagnosis.kvm import exit_storms
from vmtop.diagnosis.net import links
from vmtop.diagnosis.storage import devices, drives, hangs, io_path, unseen_limits
from vmtop.diagnosis.vms import event_loops, memory, qemu
from vmtop.diagnosis.wording import ms
from vmtop.model.events import CRITICAL, INFO, EventRow
from vmtop.model.findings import USUALLY, FindingRow, Symptom
from vmtop.model.frame import Frame
from vmtop.model.history import History, Point, make_point
from vmtop.sample.labels import key_of

RULES: tuple[Callable[[Frame], Iterable[Symptom]], ...] = (
    *(devices.slow_devices, hangs.stalled_storage, drives.throttled, drives.io_errors),
    *(drives.filling, drives.unsafe_caches, drives.lock_bound, io_path.cpu_bound),
    unseen_limits.held_in_qemu,
    *(starvation.starved, starvation.quotas, event_loops.held_up, exit_storms.exit_storms),
    *(memory.swapping, memory.memory_stalls, qemu.unresponsive, qemu.stuck_migrations),
    *(links.drops, links.flapping, links.nowhere_to_flood, links.small_mtus),
)
WINDOW = 120
FINDING, FINDING_ENDED = "finding", "finding-ended"
MAX_SYMPTOMS = 100
VOTERS = 7  # The last so many symptoms of a cause agree on its kind, victim and culprit.
RISE, NO_RISE = 3.0, 1.5  # Times the usual latency.
NEW_LOAD = 1.2  # Times the usual requests. A dominant sender adds at least so many.
USUAL_POINTS = 3


class Debounce(NamedTuple):
    """It begins with so many seconds of symptoms within so many, and ends after so many without."""

    seen_s: float = 2.5
    within_s: float = 4.5
    gone_s: float = 4.5
    least: int = 2  # Symptoms, however long the interval.
    mild_share: float = 1.0  # How much a second counts whose symptom is not critical.


_STATED = Debounce(seen_s=0, least=1, gone_s=2.5)  # QEMU or the configuration says so.
_DEBOUNCE = {
    "io-error": _STATED,
    "unsafe-cache": _STATED,
    # Any program that starts, vmtop too, makes vCPUs wait a little for some seconds.
    "cpu-starved": Debounce(within_s=7.5, mild_share=0.45),
    "mac-flapping": Debounce(seen_s=0, within_s=12, gone_s=12, least=3),
    "fdb-missing": Debounce(seen_s=0, within_s=10, gone_s=10, least=3),  # ARP tries once a second.
    "disk-filling": Debounce(seen_s=0, within_s=10, gone_s=10, least=3),  # Writeback has pauses.
}
_SLOW_DISKS = ("disk-neighbour", "disk-saturated", "lock-bound", "cpu-bound")
_BURN_CPU = ("lock-bound", "cpu-bound")
# A finding explains those of these kinds that have no other victims.
_EXPLAINS = {
    "disk-stalled": ("unresponsive", "net-drops", "swapping", "disk-throttled", *_SLOW_DISKS),
    "unresponsive": ("net-drops",),
    "disk-throttled": _SLOW_DISKS,
    "cpu-bound": ("disk-neighbour", "disk-saturated", "iothread-starved"),
    "lock-bound": ("disk-saturated",),
    "cpu-quota": ("cpu-starved", "iothread-starved", "net-drops"),
    "cpu-starved": ("iothread-starved", "net-drops"),
    "iothread-starved": ("net-drops",),
    "swapping": ("disk-saturated", "net-drops", "memory-stalled"),
    "memory-stalled": ("unresponsive", "net-drops"),
}

Sightings = list[tuple[int, Symptom]]  # With the place of each among the points, oldest first.


def point_of(time_us: int, frame: Frame, neighbour: Point | None = None) -> Point:
    symptoms = [symptom for rule in RULES for symptom in rule(frame)] if frame.interval_s else []
    return make_point(time_us, frame, _worst(symptoms), neighbour)


def _worst(symptoms: list[Symptom]) -> tuple[Symptom, ...]:
    """The kinds take turns, or a crowd of one would push out the one symptom that explains it."""
    turns = defaultdict[str, Iterator[int]](itertools.count)
    ranked = sorted(symptoms, key=_rank)
    return tuple(sorted(ranked, key=lambda symptom: next(turns[symptom.kind]))[:MAX_SYMPTOMS])


def advance(history: History, time_us: int, frame: Frame) -> History:
    """Add the frame to the history, and give it its findings."""
    point = point_of(time_us, frame, history.points[-1] if history.points else None)
    history = History((*history.all_points, point))
    diagnose(frame, history)
    return history


def diagnose(frame: Frame, history: History) -> None:
    """The frame is that of the history's last point."""
    points = history.all_points
    frame.unchecked = blind_spots(frame)
    frame.diagnosed = all(point.tables for point in points[-WINDOW - 1 :])
    frame.findings = find(points[-WINDOW:])
    now, before = (
        {row.key: row for row in rows} for rows in (frame.findings, find(points[-WINDOW - 1 : -1]))
    )
    frame.finding_events = [
        *(
            EventRow(FINDING_ENDED, f"Over: {r.kind} of {r.victim or r.key}", INFO, r.victim)
            for k, r in before.items()
            if k not in now
        ),
        *(
            EventRow(FINDING, row.summary, row.severity, row.victim)
            for key, row in now.items()
            if key not in before
        ),
    ]
    kinds = {key_of(vm): row.kind for row in reversed(frame.findings) for vm in row.victims}
    for vm in frame.vms:
        vm.finding = kinds.get(vm.key)


def _rank(symptom: Symptom) -> tuple[bool, float, str]:
    """In steps, so that near equals do not swap places."""
    return symptom.severity != CRITICAL, -round(symptom.harm * 5), symptom.cause


def find(points: Sequence[Point]) -> list[FindingRow]:
    gap = max((place for place, point in enumerate(points) if not point.has_rates), default=-1)
    points, by_cause = points[gap + 1 :], dict[str, Sightings]()
    for place, point in enumerate(points):
        for symptom in point.symptoms:
            by_cause.setdefault(symptom.cause, []).append((place, symptom))
    if not by_cause:
        return []
    ends_s = [0.0]
    for point in points:
        ends_s.append(ends_s[-1] + point.seconds)
    streaks = [streak for each in by_cause.values() if (streak := _streak(each, ends_s))]
    begun = [(streak, _begins_at(streak, ends_s)) for streak in streaks]
    unbroken = (s for s, begin in begun if begin is None and len(s) >= len(points) - s[0][0])
    pending = [streak[0] for streak in unbroken]
    found = []
    for streak, begin in begun:
        if begin is None or not (agreed := _judged(streak, points)):
            continue
        # It waits for a deeper cause that had shown by then, and in every frame since.
        if not any(since <= begin and _explains(hint, agreed) for since, hint in pending):
            found.append((agreed, streak[0][0]))
    kept = [each for each in found if not any(_explains(other, each[0]) for other, _ in found)]
    kept.sort(key=lambda each: _rank(each[0]))
    return [_row(symptom, points[first], ends_s[-1] - ends_s[first]) for symptom, first in kept]


def _streak(sightings: Sightings, ends_s: list[float]) -> Sightings:
    """Those that lead up to now without a long break."""
    debounce = _DEBOUNCE.get(sightings[-1][1].kind, Debounce())
    start, later = len(sightings), len(ends_s) - 1
    while start and ends_s[later] - ends_s[sightings[start - 1][0] + 1] <= debounce.gone_s:
        start -= 1
        later = sightings[start][0]
    return sightings[start:]


def _begins_at(streak: Sightings, ends_s: list[float]) -> int | None:
    """The place where they first were dense enough for a finding."""
    debounce = _DEBOUNCE.get(streak[-1][1].kind, Debounce())
    shares = {p: 1 if each.severity == CRITICAL else debounce.mild_share for p, each in streak}
    places = list(shares)
    for first, begin in enumerate(places):
        seen_s = 0.0
        for count, place in enumerate(places[first:], 1):
            if ends_s[place + 1] - ends_s[begin] > debounce.within_s and place - begin >= count:
                break
            seen_s += (ends_s[place + 1] - ends_s[place]) * shares[place]
            if count >= debounce.least and seen_s >= debounce.seen_s:
                return place
    return None


def _judged(streak: Sightings, points: Sequence[Point]) -> Symptom | None:
    """The latest of those that most agree on, with what its figure used to be."""

    def verdict(symptom: Symptom) -> tuple[object, ...]:
        return symptom.kind, symptom.victim_keys[:1], symptom.culprit_key

    voters = [symptom for _, symptom in streak[-VOTERS:]]
    stated = [symptom for symptom in voters[-2:] if _DEBOUNCE.get(symptom.kind) is _STATED]
    # One that names a culprit has had a source that the others lacked.
    votes = Counter(map(verdict, stated[-1:] or voters + [s for s in voters if s.culprit] * 2))
    agreed = [symptom for symptom in voters if verdict(symptom) == votes.most_common(1)[0][0]]
    symptom, usually = agreed[-1], ""
    if 2 * sum(each.severity == CRITICAL for each in agreed) >= len(agreed):
        symptom = symptom._replace(severity=CRITICAL)
    symptom = symptom._replace(harm=statistics.fmean(each.harm for each in agreed))
    before, during = points[: max(streak[0][0] - 1, 0)], points[streak[0][0] :][-VOTERS:]
    usual_ms, rise = _change(symptom.figure, before, during)
    if rise and rise >= NO_RISE:
        usually = f" (usually {ms(usual_ms)})"
    # Under the same load, the time before was trouble too, though just short of a symptom.
    is_new = (_change(symptom.load, before, during)[1] or 0) >= NEW_LOAD
    unharmed = is_new and rise is not None and rise < NO_RISE
    if unharmed or (symptom.needs_a_rise and (rise or 0) < RISE):
        return None
    return symptom._replace(summary=symptom.summary.replace(USUALLY, usually))


def _change(
    figure: tuple[str, Hashable, str] | None, before: Sequence[Point], during: Sequence[Point]
) -> tuple[float, float] | tuple[None, None]:
    """Its median before, and how many times that it is now."""
    was, now = (
        list(filter(None, History(part).series(*figure, WINDOW))) if figure else []
        for part in (before, during)
    )
    if len(was) < USUAL_POINTS or not now:
        return None, None
    return statistics.median(was), statistics.median(now) / statistics.median(was)


def _explains(one: Symptom, other: Symptom) -> bool:
    if (
        one.kind == "cpu-starved"
        and other.cause == event_loops.WAITING_LOOPS
        and other.culprit_key in (None, one.culprit_key)
    ):
        return True
    same_hog = one.kind in _BURN_CPU and other.kind == "cpu-starved"
    same_hog &= other.culprit_key in (None, one.culprit_key)
    silenced = one.cause == event_loops.WAITING_LOOPS and other.kind == "unresponsive"
    same_hang = one.kind == other.kind == "disk-stalled" and not one.cause.startswith(hangs.BLOCKED)
    same_hang &= other.cause.startswith(hangs.BLOCKED)
    explains = same_hog or silenced or same_hang or other.kind in _EXPLAINS.get(one.kind, ())
    return explains and set(other.victim_keys) <= set(one.victim_keys)


def _row(symptom: Symptom, first: Point, duration_s: float) -> FindingRow:
    return FindingRow(
        key=symptom.cause,
        kind=symptom.kind,
        severity=symptom.severity,
        victim=symptom.victims[0] if symptom.victims else None,
        culprit=symptom.culprit,
        summary=symptom.summary,
        evidence="; ".join(symptom.evidence),
        advice=symptom.advice,
        command=symptom.command,
        duration_s=duration_s,
        victims=symptom.victims,
        facts=symptom.evidence,
        since_us=first.time_us,
        harm=symptom.harm,
    )
