"""The symptoms of one frame, judged against the baselines."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from vmtop.diagnosis.cpu import starvation
from vmtop.diagnosis.host.kernel_log import with_kernel_log
from vmtop.diagnosis.rules import RULES, rank
from vmtop.diagnosis.storage import drives, space, stores, unseen_limits
from vmtop.diagnosis.storage.latency import NO_RISE, Latencies
from vmtop.diagnosis.wording import ms
from vmtop.model.diagnosis_state import Episode
from vmtop.model.findings import USUALLY, Symptom

MAX_SYMPTOMS = 100


def find_symptoms(latencies: Latencies, known: Mapping[str, Episode]) -> list[Symptom]:
    """At most one for each cause."""
    frame, baselines = latencies.frame, latencies.baselines
    found = [symptom for rule in RULES for symptom in rule(frame)]
    found += space.filling(frame, baselines.fills)
    found += drives.throttled(latencies)
    found += unseen_limits.held_in_qemu(latencies)
    found += starvation.quotas(frame, baselines)
    found += _told_apart(starvation.starved(frame, baselines), known)
    found += stores.slow_stores(latencies, found)
    by_cause: dict[str, Symptom] = {}
    for symptom in sorted((_with_usual(each, latencies) for each in found), key=rank):
        by_cause.setdefault(symptom.cause, symptom)
    # Round-robin by kind, so that many of one kind cannot push out the one that explains them.
    turns = defaultdict[str, Iterator[int]](itertools.count)
    kept = sorted(by_cause.values(), key=lambda symptom: next(turns[symptom.kind]))[:MAX_SYMPTOMS]
    return with_kernel_log(frame, kept)


def _told_apart(symptoms: Iterable[Symptom], known: Mapping[str, Episode]) -> list[Symptom]:
    """Keys for symptoms whose cause has no name of its own. Each continues the episode that has
    one of its victims."""
    found: dict[str, Symptom] = {}
    new = []
    for symptom in sorted(symptoms, key=rank):
        same = (
            cause
            for cause, episode in sorted(known.items())
            if cause.partition(" ")[0] == symptom.cause and cause not in found
            if not set(episode.victim_keys).isdisjoint(symptom.victim_keys)
        )
        if cause := next(same, None):
            found[cause] = symptom
        else:
            new.append(symptom)
    for symptom in new:
        is_taken = symptom.cause in found
        found[f"{symptom.cause} {symptom.victim_keys[0]}" if is_taken else symptom.cause] = symptom
    return [symptom._replace(cause=cause) for cause, symptom in found.items()]


def _with_usual(symptom: Symptom, latencies: Latencies) -> Symptom:
    latency = latencies.by_disk.get(symptom.disk) if symptom.disk else None
    has_risen = latency is not None and (latency.rise or 0) >= NO_RISE
    usually = f" (usually {ms(latency.usual_ms)})" if latency and has_risen else ""
    return symptom._replace(summary=symptom.summary.replace(USUALLY, usually))
