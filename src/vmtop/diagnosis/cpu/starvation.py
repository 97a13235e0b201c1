"""Rules for vCPUs that wait for a CPU, or are throttled by a quota."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.cpu import lift_quota, relieve
from vmtop.diagnosis.baselines import usual_cpu
from vmtop.diagnosis.cpu.waits import (
    CLEARLY_MORE_PCT,
    LIGHT_STEAL_PCT,
    CpuWait,
    cpu_waits,
    throttled_vms,
)
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.wording import others, pct
from vmtop.model.cpu.holders import CpuHolderRow
from vmtop.model.diagnosis_state import Baselines
from vmtop.model.events import INFO, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.host import PROGRAMS
from vmtop.sample.resources import RESOURCES
from vmtop.sample.trace import IDLE, OTHERS
from vmtop.sample.vms import THREADS

CAUSE = "cpu"
SEVERE_PCT = 50
ALIKE_SHARE = 0.8  # If the VM's mean is this close to its worst vCPU, the VM is named as a whole.
HOLDER_PCT = 40  # A culprit must account for this share of the victims' wait.
HELD_PCT = 8  # And for this share of the time. Any busy neighbour takes a CPU for less.
# A sampled trace may miss a few long waits, and see only the short ones. It must have seen a share
# of the wait, which may be smaller if one holder has nearly all of that.
TRACED_SHARE, TRACED_SHARE_IF_CLEAR, CLEAR_SHARE = 0.25, 0.1, 0.9
RIVAL_PCT = 20  # With this share of another's wait, a waiting VM may be a cause and no victim.
EQUAL_SHARE, EQUALS_PCT, MAX_EQUALS = 0.6, 75, 3  # A few equal culprits must together have more.
HOG_PCT = 80  # Of a core.
HELD_BACK = 0.9  # A throttled VM that gets less than this share of its usual CPU has been slowed.


def _describe(vm: VmRow) -> str:
    spread = f" as a mean of {vm.vcpus} vCPUs" if (vm.vcpus or 0) > 1 else ""
    return f"{vm.name}: steal {pct(vm.steal_pct)}{spread}, CPU {pct(vm.cpu_pct)}"


def _describe_holder(row: CpuHolderRow) -> str:
    holder = f"Other threads of {row.vm}" if row.key[0] == row.key[1] else row.holder
    return f"{holder} had the CPU for {pct(row.share_pct)} of {row.vm}'s waiting"


def _by_holder(rows: Iterable[CpuHolderRow]) -> Counter[str]:
    """By holder key: how long it kept VMs waiting, in thousandths of one thread's time."""
    held = Counter[str]()
    for row in rows:
        held[row.key[1]] += round(row.held_pct * 10)
    return held


def _has_seen_enough(frame: Frame, main: CpuHolderRow, held: Counter[str], wait_pct: float) -> bool:
    """Any share will do if the main holder is known to use a CPU for half of the wait."""
    is_clear = held[main.key[1]] >= CLEAR_SHARE * held.total()
    if held.total() / 10 >= (TRACED_SHARE_IF_CLEAR if is_clear else TRACED_SHARE) * wait_pct:
        return True
    if vm := frame.vm_of(main.holder):
        return 2 * (vm.cpu_pct or 0) >= wait_pct
    return 2 * sum(each.cpu_pct for each in frame.programs if each.name == main.holder) >= wait_pct


def _blame_without_trace(frame: Frame, victim: VmRow) -> tuple[list[str], str, tuple[str, ...]]:
    """A program that keeps a CPU to itself is the culprit if the victim is queued on that CPU."""
    busy = [row for row in frame.programs if row.cpu_pct >= 30]
    evidence = tuple(f"{row.name} takes {pct(row.cpu_pct)} of a core" for row in busy)
    threads, programs = frame.spans.latest(THREADS), frame.spans.latest(PROGRAMS)
    process = threads.vms.get(victim.key) if threads else None
    if process and programs:
        for row in (row for row in busy if row.cpu_pct >= HOG_PCT and not is_carrier(row.name)):
            if (cpu := programs.programs[row.pid].runs_on) in process.queued_on:
                sentence = (
                    f"It is queued on CPU {cpu}, of which {row.name} takes {pct(row.cpu_pct)}."
                )
                return [row.name], sentence, evidence
    is_traced = frame.spans.runq_trace is not None
    why = "the trace saw too little of that wait" if is_traced else "bpf or ftrace would tell"
    return [], f"Who has its CPU is unknown; {why}.", evidence


def blame(
    frame: Frame, victims: Sequence[VmRow], wait_pct: float
) -> tuple[list[str], str, tuple[str, ...]]:
    """Returns the culprits, a sentence about them, and the evidence. `wait_pct` is schedstat's."""
    keys = {vm.key for vm in victims}
    rows = [row for row in frame.cpu_holders if row.key[0] in keys]
    rows = [row for row in rows if row.key[1] != victims[0].key or row.key[0] == row.key[1]]
    rows.sort(key=lambda row: -row.held_pct)
    held = _by_holder(rows)
    if not (rows and _has_seen_enough(frame, rows[0], held, wait_pct)):
        return _blame_without_trace(frame, victims[0])
    evidence = tuple(_describe_holder(row) for row in rows[:4] if (row.share_pct or 0) >= 1)
    key, most = held.most_common(1)[0]
    name = next(row.holder for row in rows if row.key[1] == key)
    equals = {k for k, each in held.items() if each >= most * EQUAL_SHARE}
    names = sorted({row.holder for row in rows if row.key[1] in equals})
    together = 100 * sum(held[k] for k in equals) / max(held.total(), 1)
    are_culprits = equals.isdisjoint((IDLE, OTHERS, *keys)) and not any(map(is_carrier, names))
    if are_culprits and 1 < len(equals) <= MAX_EQUALS and together >= EQUALS_PCT:
        return names, f"{wording.listed(names)} run during {pct(together)} of that wait.", evidence
    part = most / max(held.total(), 1)
    if key in (IDLE, OTHERS) or 100 * part < HOLDER_PCT or wait_pct * part < HELD_PCT:
        return [], "No one holder stands out: the CPUs are overcommitted.", evidence
    if key == victims[0].key:
        return [], "Its own threads crowd each other on too few CPUs.", evidence
    share = pct(100 * part)
    if is_carrier(name):
        return [], f"{name} runs during {share} of that wait, on behalf of others.", evidence
    return [name], f"{name} runs during {share} of that wait.", evidence


def starved(frame: Frame, baselines: Baselines) -> Iterator[Symptom]:
    """VMs that are pinned to different CPUs, and wait for different culprits, have two causes."""
    if not (waits := _notable(frame, cpu_waits(frame, baselines))):
        return
    resources, by_cpus = frame.spans.latest(RESOURCES), dict[str | None, list[CpuWait]]()
    for wait in _victims(frame, waits):
        placement = resources.vms.get(wait.vm.key) if resources else None
        pins = placement.pins if placement else None
        by_cpus.setdefault((pins or {}).get(wait.vcpu.index), []).append(wait)
    groups = list(by_cpus.values())
    for group in _by_culprits(frame, groups) if len(groups) > 1 else groups:
        # A wait that is only longer than usual needs a culprit as further evidence.
        if (symptom := _starved(frame, group)).culprit or any(wait.is_high for wait in group):
            yield symptom


def _by_culprits(frame: Frame, groups: Iterable[list[CpuWait]]) -> list[list[CpuWait]]:
    """Joins the groups that have the same culprits. Those without any join the largest."""
    by_culprits: dict[tuple[str, ...], list[CpuWait]] = {}
    for group in groups:
        culprits, _, _ = blame(frame, [wait.vm for wait in group], max(w.steal_pct for w in group))
        by_culprits.setdefault(tuple(culprits), []).extend(group)
    unexplained = by_culprits.pop((), [])
    joined = [*by_culprits.values()] or [[]]
    max(joined, key=len).extend(unexplained)
    return joined


def _notable(frame: Frame, waits: Sequence[CpuWait]) -> list[CpuWait]:
    """The VM that takes a CPU may wait just above the threshold, and its victim just below."""
    found = {wait.vm.key: wait for wait in waits if wait.is_high or wait.has_risen}
    lesser = {wait.vm.key: wait for wait in waits if wait.vm.key not in found}
    rows = frame.cpu_holders if found and lesser else ()
    pairs = (row.key for row in rows if (row.share_pct or 0) >= HOLDER_PCT)
    victims = {b for a, b in pairs if a in found and b in lesser and found[a].takes_from(lesser[b])}
    return [wait for wait in waits if wait.vm.key in found or wait.vm.key in victims]


def _victims(frame: Frame, waits: Sequence[CpuWait]) -> list[CpuWait]:
    """The VM that takes the CPU is often starved too, and is left out."""
    by_key = {wait.vm.key: wait for wait in waits}
    rows = [r for r in frame.cpu_holders if r.key[0] in by_key and r.key[0] != r.key[1]]
    rivals = [r.key for r in rows if r.key[1] in by_key and (r.share_pct or 0) >= RIVAL_PCT]
    rivals += [(holder, vm) for vm, holder in rivals]  # A sampled trace may show only one side.
    takers = {holder for vm, holder in rivals if by_key[holder].takes_from(by_key[vm])}
    if not takers:
        # A VM that waits far longer than all others is a victim, whatever a sampled trace says.
        least_pct = max(wait.steal_pct for wait in waits) - CLEARLY_MORE_PCT
        worst_off = [wait.vm.key for wait in waits if wait.steal_pct > least_pct]
        spared = worst_off if len(worst_off) == 1 else []
        held = _by_holder(row for row in rows if row.key[1] not in spared)
        takers = {key for key, _ in held.most_common(1)}
    return [wait for wait in waits if wait.vm.key not in takers] or list(waits)


def _worst_first(wait: CpuWait) -> tuple[int, bool, int, str]:
    """Among equals, a VM that has gained CPU time or has many vCPUs may be the cause."""
    has_gained = wait.gain_pct >= CLEARLY_MORE_PCT
    return -round(wait.steal_pct / 20), has_gained, wait.vm.vcpus or 0, wait.vm.name


def _starved(frame: Frame, waits: Sequence[CpuWait]) -> Symptom:
    worst, *rest = sorted(waits, key=_worst_first)
    vms = [worst.vm, *(wait.vm for wait in rest)]
    names = tuple(vm.name for vm in vms)
    culprits, sentence, evidence = blame(frame, vms, worst.steal_pct)
    who, usually = worst.vm.name, ""
    if (worst.vm.steal_pct or 0) < worst.steal_pct * ALIKE_SHARE:
        who += f"'s vCPU {worst.vcpu.index}"
    elif worst.has_risen:
        usually = f" (usually {pct(worst.usual_steal_pct)})"
    advice = relieve(frame, next(iter(culprits), None), worst.vm)
    return (
        Symptom(
            kind="cpu-starved",
            cause=CAUSE,
            severity=wording.severity(worst.steal_pct >= SEVERE_PCT),
            harm=worst.steal_pct / 100,
            victims=names,
            culprit=None,
            summary=f"{who} waits for a CPU {pct(worst.steal_pct)} of the time{usually}. {sentence}{others(names)}",
            evidence=(*map(_describe, vms[:3]), *evidence),
        )
        .blaming(culprits)
        .advised(advice)
    )


def quotas(frame: Frame, baselines: Baselines) -> Iterator[Symptom]:
    """A quota that its VM has always met, or has run into with a new load, is what it paid for."""
    throttled = throttled_vms(frame)
    for setup, vm in zip(frame.vm_setup, frame.vms, strict=True) if throttled else ():
        # An idle VM is not harmed when others use up its cgroup's quota.
        if vm.key in throttled and max(vm.steal_pct or 0, vm.cpu_pct or 0) >= 5:
            limit = f" of {pct(setup.quota_pct)} of a core" if setup.quota_pct else ""
            yield Symptom(
                kind="cpu-quota",
                cause=f"quota {vm.key}",
                severity=WARNING if _has_less_cpu(frame, baselines, vm) else INFO,
                harm=max(vm.steal_pct or 0, (setup.throttled_pct or 0) / 2) / 100,
                victims=(vm.name,),
                culprit=None,
                summary=f"{vm.name} is held by its cgroup's CPU quota{limit}, in {pct(setup.throttled_pct)} of all periods.",
                evidence=(_describe(vm),),
            ).advised(lift_quota(frame, vm))


def _has_less_cpu(frame: Frame, baselines: Baselines, vm: VmRow) -> bool:
    if vm.cpu_pct is None or (usual := usual_cpu(baselines, frame, vm)) is None:
        return False
    return vm.cpu_pct < HELD_BACK * usual.cpu_pct and (vm.steal_pct or 0) >= LIGHT_STEAL_PCT
