"""Rules for VMs whose process was killed or has crashed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis.advice import managers
from vmtop.diagnosis.wording import pct, size
from vmtop.formatting import format_duration, name_some
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.endings import CRASHED, KILLED, OOM_KILLED, EndedRow
from vmtop.sample.endings import KEPT_S
from vmtop.sample.kernel_log import MemoryHolder
from vmtop.sample.labels import VmLabel, key_of

OOM_KILL, DIED = "memory-oom-kill", "guest-died"
# A QEMU that only the kernel's log tells of, without a name, may have been a build job's.
NAMELESS_WARNS_S = 120
CULPRIT_SHARE = 0.25  # Of the memory that ran out.
LISTED = 5


class _Shortage(NamedTuple):
    scope: str | None  # host, cgroup, cpuset or mempolicy
    cgroup: str | None
    limit_bytes: int | None
    holders: Sequence[MemoryHolder]


def oom_kills(frame: Frame) -> Iterator[Symptom]:
    """One symptom for the host, and one for each cgroup."""
    for victims in _groups(frame, OOM_KILLED, lambda row: _shortage_of(row)[:2]):
        vm = victims[0]
        scope, cgroup, limit_bytes, _ = shortage = _shortage_of(vm)
        held = _held_by_others(frame, shortage.holders, victims)
        whole = limit_bytes or frame.host_memory[0].unreserved_bytes
        culprit = _culprit(held, vm, whole)
        is_certain = vm.message is not None or vm.exit_status is not None
        summary = f"{vm.name} was {'' if is_certain else 'probably '}killed for memory {_ago(vm)}"
        evidence, advice = [], "Free memory on the host, or move VMs away."
        if scope == "cgroup":
            limit = f" of {size(limit_bytes)}" if limit_bytes else ""
            summary += f": its cgroup reached its limit{limit}"
            advice = "Raise the limit, which must cover the guest's memory and QEMU's own."
        elif scope:
            summary += f": {'the host' if scope == 'host' else 'its NUMA nodes'} ran out"
        elif limit_bytes:
            advice = "See in the kernel's log whether the host or its cgroup ran out."
        if held:
            sizes = ", ".join(f"{name} {size(amount)}" for name, amount in held[:LISTED])
            when = "At the kill" if vm.message and _logged_holders(vm) else "Just afterwards"
            evidence.append(f"{when}, the largest others were {sizes}")
        if scope != "cgroup" and (arc_bytes := frame.system[0].arc_bytes):
            evidence.append(f"ZFS's ARC, which no process owns, now holds {size(arc_bytes)}")
        if cgroup and limit_bytes:
            evidence.append(f"The cgroup {cgroup} is limited to {size(limit_bytes)}")
        if culprit:
            summary += f", and {culprit} held {size(held[0][1])}"
            advice = f"Find out why {culprit} took so much, and limit it."
        if vm.message is None:
            counter = "Its cgroup's" if vm.oom.cgroup_kills else "The host's"
            evidence.append(f"{counter} count of OOM kills rose as it ended")
        symptom = _symptom(OOM_KILL, victims, f"{summary}.", evidence)
        report = "dmesg --ctime"
        yield symptom.blaming([culprit] if culprit else []).advised(
            managers.start_again(vm, advice, report)
        )


def crashes(frame: Frame) -> Iterator[Symptom]:
    for victims in _groups(frame, CRASHED, lambda row: row.reason):
        vm = victims[0]
        symptom = _symptom(DIED, victims, f"{vm.name} died {_ago(vm)}: {vm.reason}.", [])
        advice = "Look for the cause at the end of QEMU's log, and keep any core dump."
        dumps = f"coredumpctl list {vm.pid}" if vm.pid else "coredumpctl list"
        yield symptom.advised(managers.start_again(vm, advice, dumps))
    for victims in _groups(frame, KILLED, lambda row: row.reason):
        vm = victims[0]
        evidence = ["No OOM kill and no stop by a manager is known"]
        symptom = _symptom(DIED, victims, f"{vm.name} died {_ago(vm)}: {vm.reason}.", evidence)
        advice = "Find the sender: a person, a script, a unit that was stopped, or systemd-oomd."
        journal = f"journalctl --since=-{round(vm.age_s / 60) + 2}min"
        yield symptom.advised(managers.start_again(vm, advice, journal))


def _groups(
    frame: Frame, ending: str, cause_of: Callable[[EndedRow], Hashable]
) -> list[list[EndedRow]]:
    """The victims of each cause, worst and then latest first."""
    groups: dict[Hashable, list[EndedRow]] = {}
    for row in frame.ended_vms:
        if row.ending == ending and row.is_settled:
            groups.setdefault(cause_of(row), []).append(row)
    return [sorted(rows, key=lambda row: _severity(row) != CRITICAL) for rows in groups.values()]


def _severity(vm: EndedRow) -> str:
    if vm.runs_again is None:
        return WARNING if vm.age_s < NAMELESS_WARNS_S else INFO
    return WARNING if vm.runs_again else CRITICAL


def _ago(vm: EndedRow) -> str:
    return f"{format_duration(vm.age_s)} ago" if vm.age_s >= 5 else "just now"


def _symptom(kind: str, victims: list[EndedRow], summary: str, facts: list[str]) -> Symptom:
    vm, names = victims[0], dict[Hashable, str]()
    for row in victims:
        names.setdefault(row.identity, row.name)
    if (deaths := sum(row.identity == vm.identity for row in victims)) > 1:
        summary += f" It has died {deaths} times in {KEPT_S // 60} minutes."
    if len(names) > 1:
        summary += f" {name_some(list(names.values())[1:])} died in the same way."
    last = [
        f"{size(vm.rss_bytes)} resident" if vm.rss_bytes is not None else "",
        f"{size(vm.memory_bytes)} of guest memory" if vm.memory_bytes else "",
        f"{pct(vm.cpu_pct)} of a core" if vm.cpu_pct is not None else "",
        f"{format_duration(vm.uptime_s)} of uptime" if vm.uptime_s is not None else "",
    ]
    evidence = (
        f"The kernel logged: {vm.message.text}" if vm.message and vm.message.text else "",
        f"Process {vm.pid} ended with {vm.exit_status}" if vm.exit_status else "",
        f"At the end it had {', '.join(filter(None, last))}" if any(last) else "",
        *facts,
        "" if vm.was_seen else "It died before vmtop started",
    )
    return Symptom(
        kind=kind,
        cause=f"died {max(victims, key=lambda row: row.age_s).key}",
        severity=_severity(vm),
        harm=0 if vm.runs_again else 1,
        victims=tuple(names.values()),
        culprit=None,
        summary=summary,
        evidence=tuple(filter(None, evidence)),
    )


def _logged_holders(vm: EndedRow) -> Sequence[MemoryHolder]:
    return vm.message.oom.holders if vm.message and vm.message.oom else ()


def _shortage_of(vm: EndedRow) -> _Shortage:
    counts, holders = vm.oom, _logged_holders(vm) or vm.oom.holders
    if vm.message and (kill := vm.message.oom) and kill.scope:
        if kill.scope != "cgroup":
            return _Shortage(kill.scope, None, None, holders)
        cgroup, limit_bytes = kill.cgroup or counts.cgroup, kill.limit_bytes or counts.limit_bytes
        return _Shortage(kill.scope, cgroup, limit_bytes, holders)
    if counts.limit_hits:
        return _Shortage("cgroup", counts.cgroup, counts.limit_bytes, holders)
    if counts.limit_bytes and counts.limit_hits is None:
        return _Shortage(None, counts.cgroup, counts.limit_bytes, holders)
    return _Shortage("host" if counts.cgroup else None, None, None, holders)


def _held_by_others(
    frame: Frame, holders: Sequence[MemoryHolder], victims: list[EndedRow]
) -> list[tuple[str, int]]:
    """Largest first. The processes of one program are summed."""
    pids = {vm.message.pid if vm.message else vm.pid for vm in victims}
    labels = {vm.key: vm.name for vm in frame.vms}
    sizes, names = Counter[str](), dict[str, str]()
    for each in (each for each in holders if each.pid not in pids):
        name, key = each.vm_name or each.name, each.vm or each.name
        names[key] = labels.get(key, VmLabel(name, key, name)) if each.vm else name
        sizes[key] += each.rss_bytes
    return [(names[key], amount) for key, amount in sizes.most_common()]


def _culprit(held: list[tuple[str, int]], victim: EndedRow, whole: int | None) -> str | None:
    """VMs are expected to be large, so one counts only if it is larger than the victim."""
    if not (held and whole) or held[0][1] < CULPRIT_SHARE * whole:
        return None
    name, amount = held[0]
    return name if key_of(name) is None or amount > (victim.rss_bytes or whole) else None
