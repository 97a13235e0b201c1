"""Follows each cause's symptoms over time: whether they last or recur, since when, and if they
are over."""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.diagnosis.kinds import IMMEDIATE, Debounce
from vmtop.diagnosis.rules import debounce_of
from vmtop.formatting import format_duration
from vmtop.model.diagnosis_state import Burst, Episode, Sighting, Start
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Symptom
from vmtop.sample.labels import identity

NS = 10**9
VOTERS = 7  # This many recent symptoms of a cause vote on its kind, victim and culprit.
VOTING_SAMPLES = 12  # They come from this many samples.
RECALL_NS = 900 * NS  # How long a burst is remembered, and so the longest period.
BURSTS, KEPT_BURSTS = 3, 6  # The third burst makes a recurrence.
LULL_NS = 3 * NS // 2  # A shorter break does not end a burst.
LEAST_LOST_S = 0.3  # A burst that costs its victim less is noise.
# The share of its time that the victim must lose, with and without a steady period.
PERIODIC_SHARE, IRREGULAR_SHARE = 0.02, 0.05
CHANCE_SHARE = 0.15  # A few bursts without a period or a culprit may come close together by chance.
PERIOD_TOLERANCE = 0.05
MAX_DUTY = 0.75  # With shorter breaks, the trouble is steady.
PATIENCE = 1.5  # A recurrence is over after this multiple of its longest period without a burst.


class Tick(NamedTuple):
    """The interval of a frame."""

    seq: int
    began_ns: int
    ended_ns: int
    is_settled: bool  # No VM has just started, which briefly disturbs the others.

    @property
    def seconds(self) -> float:
        return (self.ended_ns - self.began_ns) / NS


def stands(episode: Episode, time_ns: int) -> bool:
    return episode.confirmed_ns is not None and time_ns <= episode.ends_ns


def is_remembered(episode: Episode, time_ns: int) -> bool:
    is_burst = bool(episode.bursts) and time_ns - episode.last_ns <= RECALL_NS
    return is_burst or time_ns <= episode.ends_ns


def may_have_recurred_before(episode: Episode, time_ns: int) -> bool:
    """Whether bursts like its own, before that time, would be part of one recurrence with them."""
    if not (costly := [burst for burst in episode.bursts if burst.lost_s >= LEAST_LOST_S]):
        return False
    period_ns = min(max(burst.lost_s for burst in costly) / PERIODIC_SHARE * NS, RECALL_NS)
    return min(episode.start.began_ns, costly[0].began_ns) - period_ns <= time_ns


def extended(episode: Episode | None, symptom: Symptom, tick: Tick) -> Episode:
    """The episode after one more interval with its symptom."""
    debounce = debounce_of(symptom)
    bursts = _bursts(episode, symptom, tick) if debounce.may_recur else ()
    if episode is None or tick.began_ns > episode.ends_ns:
        episode = Episode(Start(tick.began_ns, tick.ended_ns), tick.began_ns, tick.seq - 1)
    is_unbroken = episode.is_unbroken and episode.last_ns == tick.began_ns
    voters = [each for each in episode.voters if each[0] > tick.seq - VOTING_SAMPLES]
    episode = replace(
        episode,
        last_ns=tick.ended_ns,
        last_seq=tick.seq,
        victim_keys=symptom.victim_keys[:KEPT_BURSTS],
        seen_s=episode.seen_s + tick.seconds,
        seen_count=episode.seen_count + 1,
        is_unbroken=is_unbroken,
        ends_ns=tick.ended_ns + round(debounce.gone_s * NS),
        bursts=bursts,
        voters=(*voters, (tick.seq, symptom))[-VOTERS:],
    )
    if episode.confirmed_ns is None:
        episode = _debounced(episode, symptom, debounce, tick)
    return _with_recurrence(episode, tick)


def _debounced(episode: Episode, symptom: Symptom, debounce: Debounce, tick: Tick) -> Episode:
    share = 1 if symptom.severity == CRITICAL else debounce.mild_share
    sightings = [Sighting(tick.began_ns, tick.ended_ns, tick.seconds * share)]
    is_unbroken = True
    for earlier in reversed(episode.sightings):
        is_unbroken &= earlier.ended_ns == sightings[0].began_ns
        if not is_unbroken and tick.ended_ns - earlier.began_ns > debounce.within_s * NS:
            break
        sightings.insert(0, earlier)
    seen_s = sum(each.weight_s for each in sightings)
    if len(sightings) >= debounce.least and seen_s >= debounce.seen_s:
        return replace(episode, sightings=(), confirmed_ns=tick.ended_ns)
    return replace(episode, sightings=tuple(sightings))


def _bursts(episode: Episode | None, symptom: Symptom, tick: Tick) -> tuple[Burst, ...]:
    same_victims = episode and not set(episode.victim_keys).isdisjoint(symptom.victim_keys)
    bursts = episode.bursts if episode and same_victims else ()
    is_long_wait = symptom.disk is not None and not symptom.is_brief
    counts = symptom.severity != INFO and (tick.is_settled or is_long_wait)
    lost_s = max(symptom.harm, 0) * tick.seconds * counts
    if bursts and tick.began_ns - bursts[-1].ended_ns <= LULL_NS:
        return *bursts[:-1], Burst(bursts[-1].began_ns, tick.ended_ns, bursts[-1].lost_s + lost_s)
    kept = [burst for burst in bursts if burst.lost_s >= LEAST_LOST_S]
    return (*kept, Burst(tick.began_ns, tick.ended_ns, lost_s))[-KEPT_BURSTS:]


def _periods_s(bursts: Sequence[Burst]) -> list[float]:
    return [(later.began_ns - burst.began_ns) / NS for burst, later in itertools.pairwise(bursts)]


def _steady_period_s(bursts: Sequence[Burst], interval_s: float) -> float | None:
    periods_s = _periods_s(bursts)
    median_s = statistics.median(periods_s)
    slack_s = median_s * PERIOD_TOLERANCE + interval_s
    steady = [each for each in periods_s if abs(each - median_s) <= slack_s]
    # In a longer series, one burst may have been missed.
    is_steady = len(steady) >= max(len(periods_s) - 1, BURSTS - 1)
    return statistics.fmean(steady) if is_steady else None


def _lost_share(bursts: Sequence[Burst]) -> float:
    """Over the whole periods. The last burst may not have ended."""
    return sum(burst.lost_s for burst in bursts[:-1]) / max(sum(_periods_s(bursts)), 1e-9)


def _recurs(bursts: Sequence[Burst], interval_s: float, has_culprit: bool) -> bool:
    if len(bursts) < BURSTS or bursts[-1].lost_s < LEAST_LOST_S:
        return False
    active_s = sum(burst.ended_ns - burst.began_ns for burst in bursts[:-1]) / NS
    irregular = IRREGULAR_SHARE if has_culprit or len(bursts) == KEPT_BURSTS else CHANCE_SHARE
    least = PERIODIC_SHARE if _steady_period_s(bursts, interval_s) else irregular
    return active_s <= MAX_DUTY * sum(_periods_s(bursts)) and _lost_share(bursts) >= least


def _with_recurrence(episode: Episode, tick: Tick) -> Episode:
    if not episode.recurs:
        has_culprit = episode.voters[-1][1].culprit is not None
        tried = episode.bursts[-BURSTS:], episode.bursts
        if not (bursts := next((b for b in tried if _recurs(b, tick.seconds, has_culprit)), ())):
            return episode
        first_ns = min(bursts[0].began_ns, episode.start.began_ns)
        start = Start(first_ns, first_ns + tick.ended_ns - tick.began_ns)
        confirmed_ns = episode.confirmed_ns or tick.ended_ns
        episode = replace(episode, start=start, confirmed_ns=confirmed_ns, bursts=bursts)
    bursts = episode.bursts
    patience_ns = round(max(_periods_s(bursts), default=0) * PATIENCE * NS)
    if len(bursts) < BURSTS or bursts[-1].ended_ns - bursts[-1].began_ns > patience_ns:
        return replace(episode, recurs=False)  # It has become steady.
    ends_ns = max(episode.ends_ns, bursts[-1].began_ns + patience_ns + LULL_NS)
    return replace(episode, recurs=True, ends_ns=ends_ns, sightings=())


class Recurrence(NamedTuple):
    period_s: float | None  # None if it is irregular.
    sentence: str
    fact: str


def recurrence_of(episode: Episode, interval_s: float) -> Recurrence | None:
    if not episode.recurs or len(bursts := episode.bursts) < BURSTS:
        return None
    period_s, periods_s = _steady_period_s(bursts, interval_s), _periods_s(bursts)
    length_s = statistics.median((each.ended_ns - each.began_ns) / NS for each in bursts[:-1])
    every = format_duration(period_s or min(periods_s))
    every += "" if period_s else f" to {format_duration(max(periods_s))}"
    fact = (
        f"The last {len(bursts)} bursts lasted about {format_duration(length_s)} each, and cost "
        f"{_lost_share(bursts):.0%} of the time. The other figures are those of the last one"
    )
    return Recurrence(period_s, f"It recurs every {every}.", fact)


def consensus(episode: Episode) -> Symptom:
    """The latest symptom that agrees with the majority."""

    def verdict(symptom: Symptom) -> tuple[object, ...]:
        return symptom.kind, *map(identity, symptom.victims[:1]), symptom.culprit_key

    voters = [symptom for _, symptom in episode.voters]
    voters = [symptom for symptom in voters if not symptom.only_sustains] or voters
    stated = [symptom for symptom in voters[-2:] if debounce_of(symptom) is IMMEDIATE]
    # A symptom that names a culprit had a source that the others lacked, so it counts more.
    votes = Counter(map(verdict, stated[-1:] or voters + [s for s in voters if s.culprit] * 2))
    ((majority, _),) = votes.most_common(1)
    agreed = [symptom for symptom in voters if verdict(symptom) == majority]
    # At the edge of a burst, an interval shows only a part of it.
    symptom = max(agreed, key=lambda each: each.harm) if episode.recurs else agreed[-1]
    severities = Counter(each.severity for each in agreed)
    if 2 * severities[CRITICAL] >= len(agreed):
        symptom = symptom._replace(severity=CRITICAL)
    elif severities[INFO]:
        symptom = symptom._replace(
            severity=INFO if 2 * severities[INFO] >= len(agreed) else WARNING
        )
    if episode.recurs and len(episode.bursts) >= BURSTS:
        return symptom._replace(harm=min(_lost_share(episode.bursts), 1))
    return symptom._replace(harm=statistics.fmean(each.harm for each in agreed))
