"""The symptoms of one frame, judged against the baselines."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from vmtop.diagnosis.rules import RULES, rank
from vmtop.diagnosis.storage import stores
from vmtop.diagnosis.storage.latency import NO_RISE, Latencies
from vmtop.diagnosis.wording import ms
from vmtop.model.events import INFO
from vmtop.model.findings import USUALLY, Symptom
from vmtop.sample.vms import THREADS

MAX_SYMPTOMS = 100
HELD_BACK = 0.75  # A VM that gets less than this share of its usual work done has been slowed.
LIMITED_RISE, MORE_DEMAND = 3, 1.3


def find_symptoms(latencies: Latencies) -> list[Symptom]:
    """At most one for each cause."""
    found = [symptom for rule in RULES for symptom in rule(latencies.frame)]
    found += stores.slow_stores(latencies, found)
    by_cause: dict[str, Symptom] = {}
    for symptom in sorted((_compared(each, latencies) for each in found), key=rank):
        by_cause.setdefault(symptom.cause, symptom)
    # Round-robin by kind, so that many of one kind cannot push out the one that explains them.
    turns = defaultdict[str, Iterator[int]](itertools.count)
    return sorted(by_cause.values(), key=lambda symptom: next(turns[symptom.kind]))[:MAX_SYMPTOMS]


def _compared(symptom: Symptom, latencies: Latencies) -> Symptom:
    """Fills in the usual latency. A limit that its VM has always met, or has run into with a new
    load, is what the VM paid for."""
    latency = latencies.by_disk.get(symptom.disk) if symptom.disk else None
    has_risen = latency is not None and (latency.rise or 0) >= NO_RISE
    usually = f" (usually {ms(latency.usual_ms)})" if latency and has_risen else ""
    symptom = symptom._replace(summary=symptom.summary.replace(USUALLY, usually))
    if symptom.kind == "disk-throttled" and latency:
        demand = latencies.load_rise_of(latency.drive)
        has_asked_for_more = latency.is_watched and (demand or 0) >= MORE_DEMAND
        is_slower = (latency.rise or 0) >= LIMITED_RISE and not has_asked_for_more
        if not is_slower and (demand is None or demand >= HELD_BACK):
            return symptom._replace(severity=INFO)
    if symptom.kind == "cpu-quota" and not _has_less_cpu(symptom, latencies):
        return symptom._replace(severity=INFO)
    return symptom


def _has_less_cpu(symptom: Symptom, latencies: Latencies) -> bool:
    """Whether the VM gets less CPU than when it was well, or else than over its lifetime."""
    frame = latencies.frame
    vm, threads = frame.vm_of(symptom.victims[0]), frame.spans.latest(THREADS)
    if vm is None or vm.cpu_pct is None or threads is None:
        return True
    usual_pct = latencies.baselines.cpu_pcts.get(vm.key)
    if usual_pct is None and vm.uptime_s and (process := threads.vms.get(vm.key)):
        usual_pct = process.cpu_ns / vm.uptime_s / 1e7
    return vm.cpu_pct < HELD_BACK * (usual_pct or 0)
