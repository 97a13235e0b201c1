"""All kinds and rules, the order of findings, and which findings hide which."""

from vmtop.diagnosis.cpu import registry as cpu
from vmtop.diagnosis.kinds import SLOWLY_IF_MILD, Debounce
from vmtop.diagnosis.kvm import registry as kvm
from vmtop.diagnosis.memory import registry as memory
from vmtop.diagnosis.net import registry as net
from vmtop.diagnosis.storage import hangs, stores
from vmtop.diagnosis.storage import registry as storage
from vmtop.diagnosis.vms import event_loops
from vmtop.diagnosis.vms import registry as vms
from vmtop.model.events import INFO, SEVERITIES
from vmtop.model.findings import Symptom

KINDS = storage.KINDS | cpu.KINDS | vms.KINDS | kvm.KINDS | memory.KINDS | net.KINDS
# These need only the frame. `find_symptoms` calls those that need the baselines too.
RULES = *storage.RULES, *vms.RULES, *kvm.RULES, *memory.RULES, *net.RULES
_LACK_CPU = ("cpu-starved", "cpu-quota", "iothread-starved")
_BURN_CPU = ("lock-bound", "cpu-bound")


def kinds_that_need(source: str) -> str:
    return ", ".join(name for name, kind in KINDS.items() if source in kind.needs)


def debounce_of(symptom: Symptom) -> Debounce:
    return KINDS[symptom.kind].debounce or (SLOWLY_IF_MILD if symptom.is_brief else Debounce())


def rank(symptom: Symptom) -> tuple[int, float, str]:
    """The sort key. Harm is rounded, so that similar findings do not keep swapping places."""
    return SEVERITIES.index(symptom.severity), -round(symptom.harm * 5), symptom.cause


def explains(one: Symptom, other: Symptom) -> bool:
    """Whether `other` is only an effect of `one`, and should be hidden."""
    if one.severity == INFO and other.severity != INFO and other.culprit:
        return False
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
    no_cpu = one.kind in _LACK_CPU and other.kind == stores.SLOW and other.is_brief
    if no_cpu:
        return not set(one.victim_keys).isdisjoint(other.victim_keys)
    by_kind = other.kind in KINDS[one.kind].explains or one.kind in KINDS[other.kind].explained_by
    related = same_hog or silenced or same_hang or by_kind
    return related and set(other.victim_keys) <= set(one.victim_keys)
