"""How to give a starved VM its CPU back. A nice value or a weight counts only among the children
of one cgroup, so the command depends on where the culprit and the victim are."""

import posixpath
import re

from vmtop.diagnosis.advice import targets
from vmtop.diagnosis.advice.managers import proxmox_id, qm
from vmtop.diagnosis.advice.targets import Target, cgroup_file, is_within, set_property
from vmtop.diagnosis.wording import virsh
from vmtop.model.findings import Advice
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.controls import ControlGroup
from vmtop.sample.resources import RESOURCES, Quota

LOW_WEIGHT = 10  # The default is 100, or 1,024 in cgroup v1.
LEFT_SHARE, LEAST_PCT = 0.2, 5  # A quota leaves the culprit this share of what it takes now.
PERIOD_US = 100_000
# Those in which libvirt sets a quota. One on a domain's scope, above `libvirt`, is systemd's.
_LIBVIRTS_CGROUP = re.compile(r"(vcpu|iothread|emulator)\d*|libvirt|.+\.libvirt-qemu")
_ROOT = ControlGroup("", "/", False)


def relieve(frame: Frame, culprit: str | None, victim: VmRow) -> Advice:
    if culprit is None:
        text = "See where it may run, and give it more CPUs or move a VM away."
        return Advice(text, f"taskset -a -c -p {victim.pid}")
    vm, text = frame.vm_of(culprit), f"Lower the priority of {culprit}, or move it to other CPUs."
    target = targets.of_vm(frame, vm) if vm else targets.busiest(frame, culprit)
    if target is None or (other := targets.of_vm(frame, victim)) is None:
        if vm is None:
            return targets.find(culprit, text)
        return _by_manager(vm, text, None) or Advice(text, f"cat /proc/{vm.pid}/cgroup")
    own, theirs = (each.facts.cpu or _ROOT for each in (target, other))
    if is_within(theirs.effective, own.effective):
        return _by_nice(text, target, other)
    shared = posixpath.commonpath([own.effective, theirs.effective])
    rival = posixpath.join(shared, own.effective.removeprefix(shared).strip("/").split("/")[0])
    # A manager sets the weight of the VM's own cgroup, which counts only among that one's siblings.
    is_vms_own = shared != "/" and not rival.endswith((".slice", ".partition"))
    if vm and is_vms_own and (advice := _by_manager(vm, text, target.facts.weights.get(rival))):
        return advice
    return _by_quota(culprit, target, own, theirs)


def _by_manager(vm: VmRow, text: str, weight: int | None) -> Advice | None:
    def command(value: int | None) -> str:
        by_libvirt = virsh(vm, "schedinfo", f"--live --set cpu_shares={value}")
        return (by_libvirt or qm(vm, "set", f"--cpuunits {value}")) if value else ""

    return Advice(text, command(LOW_WEIGHT), command(weight)) if command(LOW_WEIGHT) else None


def _by_nice(text: str, target: Target, victim: Target) -> Advice:
    """In the root cgroup, the kernel may make a group of each session."""
    own, theirs = (each.facts.cpu or _ROOT for each in (target, victim))
    group, other = target.facts.autogroup, victim.facts.autogroup
    if group and own.effective == "/" and (theirs.effective != "/" or group != other):
        file = f"/proc/{target.pid}/autogroup"
        text += " This applies to its whole session."
        return Advice(text, f"echo 19 > {file}", f"echo {group.nice} > {file}")
    threads = f"--pid $(ls /proc/{target.pid}/task)"
    return Advice(text, f"renice 19 {threads}", f"renice {target.facts.nice} {threads}")


def _by_quota(name: str, target: Target, own: ControlGroup, victims: ControlGroup) -> Advice:
    left_pct = max(round((target.cpu_pct or 100) * LEFT_SHARE), LEAST_PCT)
    around = target.unit(own)
    unit, path = (
        around if around and not is_within(victims.path, around.path) else (None, own.effective)
    )
    text = f"Limit {name} to {left_pct}% of a core. This applies to all of {unit or path}."
    was_pct = target.facts.quota_pcts.get(path)
    return Advice(text, *(_set_quota(own, path, unit, pct) for pct in (left_pct, was_pct)))


def _set_quota(cgroup: ControlGroup, path: str, unit: str | None, pct: int | None) -> str:
    if unit:
        return set_property(unit, f"CPUQuota={pct}%" if pct else "CPUQuota=")
    quota_us = pct and pct * PERIOD_US // 100
    if cgroup.is_v2:
        return f"echo {quota_us or 'max'} {PERIOD_US} > {cgroup_file(cgroup, path, 'cpu.max')}"
    return f"echo {quota_us or -1} > {cgroup_file(cgroup, path, 'cpu.cfs_quota_us')}"


def lift_quota(frame: Frame, vm: VmRow) -> Advice:
    text = "No other VM is at fault. Lift the quota."
    found, target = _throttling(frame, vm), targets.of_vm(frame, vm)
    look = Advice(text, f"cat /proc/{vm.pid}/task/*/cgroup | sort -u")
    if found is None:
        return look
    (path, quota), name = found, posixpath.basename(found[0])
    pct = round(100 * quota.quota_us / quota.period_us)
    if (match := _LIBVIRTS_CGROUP.fullmatch(name)) and virsh(vm, "schedinfo"):
        scope = match[1] or "global"
        settings = (f"--live --set {scope}_quota={us}" for us in (-1, quota.quota_us))
        return Advice(text, *(virsh(vm, "schedinfo", each) for each in settings))
    if name == f"{vm.id}.scope" and proxmox_id(vm):
        return Advice(text, *(qm(vm, "set", f"--cpulimit {n:g}") for n in (0, pct / 100)))
    if target is None or (cgroup := target.facts.cpu) is None:
        return look
    if target.host.has_systemd and (unit := targets.unit_at(path)):
        return Advice(text, *(_set_quota(cgroup, path, unit, each) for each in (None, pct)))
    file = cgroup_file(cgroup, path, "cpu.max" if cgroup.is_v2 else "cpu.cfs_quota_us")
    lifted = "max" if cgroup.is_v2 else -1
    return Advice(text, f"echo {lifted} > {file}", f"echo {quota.quota_us} > {file}")


def _throttling(frame: Frame, vm: VmRow) -> tuple[str, Quota] | None:
    """The cgroup whose quota has run out most often in this interval."""
    span = frame.spans.of(RESOURCES)
    if span is None or span.before is None:
        return None
    old, new = (each.vms.get(vm.key) for each in (span.before, span.after))
    was, now = ((each.quotas if each else None) or {} for each in (old, new))
    counts = {p: q.throttled_periods - was[p].throttled_periods for p, q in now.items() if p in was}
    path = max(counts, key=counts.__getitem__, default=None)
    return None if path is None else (path, now[path])
