"""Turns symptoms into findings. Only the last WINDOW points are used, so a replay agrees."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.diagnosis.rules import IMMEDIATE, RULES, debounce_of, explains
from vmtop.diagnosis.wording import ms
from vmtop.model.events import CRITICAL, INFO, EventRow
from vmtop.model.findings import USUALLY, FindingRow, Symptom
from vmtop.model.frame import Frame
from vmtop.model.history import History, Point, make_point
from vmtop.sample.labels import key_of

WINDOW = 120
FINDING, FINDING_ENDED = "finding", "finding-ended"
MAX_SYMPTOMS = 100
VOTERS = 7  # This many recent symptoms of a cause vote on its kind, victim and culprit.
RISE, NO_RISE = 3.0, 1.5  # Multiples of the usual latency.
NEW_LOAD = 1.2  # A multiple of the usual request rate. A dominant sender adds at least this much.
USUAL_POINTS = 3


Occurrences = list[tuple[int, Symptom]]  # Symptoms with the index of their point, oldest first.


def point_of(time_us: int, frame: Frame, neighbour: Point | None = None) -> Point:
    symptoms = [symptom for rule in RULES for symptom in rule(frame)] if frame.interval_s else []
    return make_point(time_us, frame, _worst(symptoms), neighbour)


def _worst(symptoms: list[Symptom]) -> tuple[Symptom, ...]:
    """The worst symptoms, chosen round-robin by kind, so that many of one kind cannot push out the
    one that explains them."""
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
    """Sets the frame's findings. The frame must be that of the history's last point."""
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
    """The sort key. Harm is rounded, so that similar findings do not keep swapping places."""
    return symptom.severity != CRITICAL, -round(symptom.harm * 5), symptom.cause


def find(points: Sequence[Point]) -> list[FindingRow]:
    gap = max((place for place, point in enumerate(points) if not point.has_rates), default=-1)
    points, by_cause = points[gap + 1 :], dict[str, Occurrences]()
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
        if begin is None or not (agreed := _consensus(streak, points)):
            continue
        # Hold it back while a deeper cause, seen in every frame since before it began, is pending.
        if not any(since <= begin and explains(hint, agreed) for since, hint in pending):
            found.append((agreed, streak[0][0]))
    kept = [each for each in found if not any(explains(other, each[0]) for other, _ in found)]
    kept.sort(key=lambda each: _rank(each[0]))
    return [_row(symptom, points[first], ends_s[-1] - ends_s[first]) for symptom, first in kept]


def _streak(occurrences: Occurrences, ends_s: list[float]) -> Occurrences:
    """The most recent symptoms that have no long break between them or up to now."""
    debounce = debounce_of(occurrences[-1][1])
    start, later = len(occurrences), len(ends_s) - 1
    while start and ends_s[later] - ends_s[occurrences[start - 1][0] + 1] <= debounce.gone_s:
        start -= 1
        later = occurrences[start][0]
    return occurrences[start:]


def _begins_at(streak: Occurrences, ends_s: list[float]) -> int | None:
    """The index of the point at which the symptoms first met the debounce, if they did."""
    debounce = debounce_of(streak[-1][1])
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


def _consensus(streak: Occurrences, points: Sequence[Point]) -> Symptom | None:
    """The latest symptom that agrees with the majority, with the usual latency filled in. None if
    the history shows that it is harmless."""

    def verdict(symptom: Symptom) -> tuple[object, ...]:
        return symptom.kind, symptom.victim_keys[:1], symptom.culprit_key

    voters = [symptom for _, symptom in streak[-VOTERS:]]
    stated = [symptom for symptom in voters[-2:] if debounce_of(symptom) is IMMEDIATE]
    # A symptom that names a culprit had a source that the others lacked, so it counts more.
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
    # If the load has not risen, the earlier latency was trouble too, just below the threshold.
    is_new = (_change(symptom.load, before, during)[1] or 0) >= NEW_LOAD
    unharmed = is_new and rise is not None and rise < NO_RISE
    if unharmed or (symptom.needs_a_rise and (rise or 0) < RISE):
        return None
    return symptom._replace(summary=symptom.summary.replace(USUALLY, usually))


def _change(
    figure: tuple[str, Hashable, str] | None, before: Sequence[Point], during: Sequence[Point]
) -> tuple[float, float] | tuple[None, None]:
    """The figure's earlier median, and the ratio of its current median to that."""
    was, now = (
        list(filter(None, History(part).series(*figure, WINDOW))) if figure else []
        for part in (before, during)
    )
    if len(was) < USUAL_POINTS or not now:
        return None, None
    return statistics.median(was), statistics.median(now) / statistics.median(was)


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
