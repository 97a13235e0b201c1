"""Decides whose figures in a frame are usual, and takes those into the baselines."""

from collections.abc import Sequence

from vmtop.diagnosis import baselines
from vmtop.diagnosis.net import usual_loss
from vmtop.diagnosis.storage.latency import FELT_SHARE, Latencies, Level
from vmtop.model.diagnosis_state import Baselines
from vmtop.model.events import INFO
from vmtop.model.findings import Symptom
from vmtop.sample.labels import identity


def learned(latencies: Latencies, symptoms: Sequence[Symptom]) -> Baselines:
    frame, slowed = latencies.frame, latencies.from_level(Level.STILL_SLOW)
    suffering = {key for s in symptoms if s.severity != INFO for key in s.victim_keys}
    suffering |= {
        each.vm_key for each in slowed if each.level == Level.SLOW or each.lost_share >= FELT_SHARE
    }
    disturbed = suffering | {each.vm_key for each in slowed}
    involved = {key for s in symptoms for key in (*s.victim_keys, *map(identity, s.culprits))}
    usual = baselines.learned_cpus(latencies.baselines, frame, involved)
    usual = usual_loss.learned(usual, frame, suffering)
    return baselines.learned_disks(usual, frame, suffering, disturbed)
