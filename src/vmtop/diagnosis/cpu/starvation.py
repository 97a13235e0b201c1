"""Rules for vCPUs that wait for a CPU, or are throttled by a quota."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vmtop.diagnosis import wording
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.wording import others, pct
from vmtop.model.cpu.holders import CpuHolderRow
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.events import WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.trace import IDLE, OTHERS

STEAL_PCT = 16  # A busy host that is not overcommitted stays below this.
# A guest that mostly sleeps shows little steal, even when it waits twice as long as it runs.
LIGHT_STEAL_PCT = 10
SEVERE_PCT, CLEARLY_WORSE_PCT = 50, 20
ALIKE_SHARE = 0.8  # If the VM's mean is this close to its worst vCPU, the VM is named as a whole.
HOLDER_PCT = 40  # A culprit must account for this share of the victims' wait.
EQUAL_SHARE, EQUALS_PCT, MAX_EQUALS = 0.6, 75, 3  # So must a few equal culprits, together.
THROTTLED_PCT = 25  # Percent of the quota's periods.


def _describe(vm: VmRow) -> str:
    spread = f" as a mean of {vm.vcpus} vCPUs" if (vm.vcpus or 0) > 1 else ""
    return f"{vm.name}: steal {pct(vm.steal_pct)}{spread}, CPU {pct(vm.cpu_pct)}"


def _starved_vcpus(frame: Frame) -> dict[str, VcpuRow]:
    """The worst vCPU of each VM. One starved vCPU would not show in a large VM's mean."""
    rows = [
        row
        for row in frame.vcpus
        if row.steal_pct
        and row.steal_pct >= min(STEAL_PCT, max(LIGHT_STEAL_PCT, 2 * (row.cpu_pct or 0)))
    ]
    return {row.key[0]: row for row in sorted(rows, key=lambda row: row.steal_pct or 0)}


def throttled_vms(frame: Frame) -> set[str]:
    rows = frame.vm_setup if frame.has_quotas else ()
    return {row.key for row in rows if (row.throttled_pct or 0) >= THROTTLED_PCT}


def _by_holder(rows: Iterable[CpuHolderRow]) -> Counter[str]:
    """By holder key: how long it kept VMs waiting, in thousandths of one thread's time."""
    held = Counter[str]()
    for row in rows:
        held[row.key[1]] += round(row.held_pct * 10)
    return held


def blame(frame: Frame, victims: Sequence[VmRow]) -> tuple[list[str], str, tuple[str, ...]]:
    """Returns the culprits, a sentence about them, and the evidence."""
    keys = {vm.key for vm in victims}
    rows = [row for row in frame.cpu_holders if row.key[0] in keys]
    rows = [row for row in rows if row.key[1] != victims[0].key or row.key[0] == row.key[1]]
    rows.sort(key=lambda row: -row.held_pct)
    if not rows:
        busy = tuple(
            f"{p.name} takes {pct(p.cpu_pct)} of a core" for p in frame.programs if p.cpu_pct >= 30
        )
        return [], "Who has its CPU is unknown; bpf or ftrace would tell.", busy
    evidence = tuple(
        f"{r.holder} had the CPU for {pct(r.share_pct)} of {r.vm}'s waiting"
        for r in rows[:4]
        if (r.share_pct or 0) >= 1
    )
    held = _by_holder(rows)
    key, most = held.most_common(1)[0]
    name = next(row.holder for row in rows if row.key[1] == key)
    equals = {k for k, each in held.items() if each >= most * EQUAL_SHARE}
    names = sorted({row.holder for row in rows if row.key[1] in equals})
    together = 100 * sum(held[k] for k in equals) / max(held.total(), 1)
    are_culprits = equals.isdisjoint((IDLE, OTHERS, *keys)) and not any(map(is_carrier, names))
    if are_culprits and 1 < len(equals) <= MAX_EQUALS and together >= EQUALS_PCT:
        return names, f"{wording.listed(names)} run during {pct(together)} of that wait.", evidence
    if key in (IDLE, OTHERS) or most < held.total() * HOLDER_PCT / 100:
        return [], "No one holder stands out: the CPUs are overcommitted.", evidence
    if key == victims[0].key:
        return [], "Its own threads crowd each other on too few CPUs.", evidence
    share = pct(100 * most / max(held.total(), 1))
    if is_carrier(name):
        return [], f"{name} runs during {share} of that wait, on behalf of others.", evidence
    return [name], f"{name} runs during {share} of that wait.", evidence


def advice_on_cpu(frame: Frame, culprit: str | None, victim: VmRow) -> tuple[str, str]:
    if culprit is None:
        return (
            "See where it may run, and give it more CPUs or move a VM away.",
            f"taskset -a -c -p {victim.pid}",
        )
    lower = wording.virsh(frame.vm_of(culprit), "schedinfo", "--live --set cpu_shares=10")
    command = lower or f"renice -n 19 -p {wording.threads_of(frame, culprit)}"
    return f"Lower the priority of {culprit}, or move it to other CPUs.", command


def starved(frame: Frame) -> Iterator[Symptom]:
    """VMs whose vCPUs wait for a CPU.

    Throttled VMs are left out, because a quota looks the same in schedstat. The VM that takes the
    CPU is often starved too.
    """
    vcpus = _starved_vcpus(frame)
    steal_pct = {key: row.steal_pct or 0 for key, row in vcpus.items()}
    keys = vcpus.keys() - throttled_vms(frame) if vcpus else set()
    if not keys:
        return
    vms = [vm for vm in frame.vms if vm.key in keys]
    # A VM that waits far longer than all others is a victim, whatever a sampled trace says.
    least_pct = max(steal_pct[key] for key in keys) - CLEARLY_WORSE_PCT
    worst_off = [vm.key for vm in vms if steal_pct[vm.key] > least_pct]
    spared = worst_off if len(worst_off) == 1 else []
    by_others = (r for r in frame.cpu_holders if r.key[0] in keys and r.key[0] != r.key[1])
    held = _by_holder(row for row in by_others if row.key[1] not in spared)
    greediest = [key for key, _ in held.most_common(1)]
    vms = [vm for vm in vms if vm.key not in greediest] or vms
    # Among equals, the VM with the fewest vCPUs is the least likely to be the cause.
    vms.sort(key=lambda vm: (-round(steal_pct[vm.key] / 20), vm.vcpus or 0, vm.name))
    worst, names = vms[0], tuple(vm.name for vm in vms)
    culprits, sentence, evidence = blame(frame, vms)
    culprit = next(iter(culprits), None)
    worst_pct, who = steal_pct[worst.key], worst.name
    if (worst.steal_pct or 0) < worst_pct * ALIKE_SHARE:
        who += f"'s vCPU {vcpus[worst.key].index}"
    yield Symptom(
        "cpu-starved",
        "cpu",
        wording.severity(worst_pct >= SEVERE_PCT),
        worst_pct / 100,
        names,
        culprit,
        f"{who} waits for a CPU {pct(worst_pct)} of the time. {sentence}{others(names)}",
        (
            *map(_describe, vms[:3]),
            *evidence,
        ),
        *advice_on_cpu(frame, culprit, worst),
    ).blaming(culprits)


def quotas(frame: Frame) -> Iterator[Symptom]:
    throttled = throttled_vms(frame)
    for setup, vm in zip(frame.vm_setup, frame.vms, strict=True) if throttled else ():
        # An idle VM is not harmed when others use up its cgroup's quota.
        if vm.key in throttled and max(vm.steal_pct or 0, vm.cpu_pct or 0) >= 5:
            limit = f" of {pct(setup.quota_pct)} of a core" if setup.quota_pct else ""
            yield Symptom(
                kind="cpu-quota",
                cause=f"quota {vm.key}",
                severity=WARNING,
                harm=max(vm.steal_pct or 0, (setup.throttled_pct or 0) / 2) / 100,
                victims=(vm.name,),
                culprit=None,
                summary=f"{vm.name} is held by its cgroup's CPU quota{limit}, in {pct(setup.throttled_pct)} of all periods.",
                evidence=(_describe(vm),),
                advice="No other VM is at fault. Raise the quota, in cpu.max or cpu.cfs_quota_us.",
                command=wording.virsh(
                    vm, "schedinfo", "--live --set vcpu_quota=-1 --set global_quota=-1"
                )
                or f"cat /proc/{vm.pid}/task/*/cgroup | sort -u",
            )
