"""The rule for a guest that has locked up: its steady work has stopped dead, and a vCPU spins.

From outside, a guest that turns from I/O to computing looks much the same. But its kernel goes on
sending and taking packets, and its balloon driver goes on reporting, so these decide how sure the
finding is.
"""

from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice import managers
from vmtop.diagnosis.wording import pct, quote, rate, size
from vmtop.formatting import format_duration
from vmtop.model.counters import per
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.vms.health import age_s, current_spins, overdue_report, spinning_s, usual_per_s
from vmtop.model.vms.rows import VmRow
from vmtop.sample.health import Flow, Spin
from vmtop.sample.labels import name_of
from vmtop.sample.vms import VMS

LOCKED_UP = "guest-locked-up"
LEAST_S = 2.5  # With the debounce, this outlasts a boot loader's menu, which spins for 5 s.
STEADY_INTERVALS = 3
PAUSES, SURVIVED = 4, 2  # It must stand for these multiples of its earlier pauses and spins.
LEAST_PER_S = 10  # A flow that vmtop has hardly seen move must have had this mean to count.
LEAST_CPU_PCT = 10  # A vCPU that gets less may be too starved to do any work.
FELT_STEAL_PCT = 10  # A mere suspicion must not hide a finding of starvation.
TOGETHER_NS = 3 * 10**9  # The spin began when the work stopped, if they are this close.


def locked_up(frame: Frame) -> Iterator[Symptom]:
    spins = current_spins(frame.spans, frame.vms)
    for vm in (vm for vm in frame.vms if vm.key in spins) if spins else ():
        spin, now_ns = spins[vm.key], frame.sample.time_ns
        seconds = spinning_s(spin, now_ns)
        if seconds < max(LEAST_S, SURVIVED * spin.survived_ns / 1e9):
            continue
        if vm.state != "running" or vm.state_reason or vm.blocked_in:
            continue
        disk = vm.ios_per_s == 0 and _has_stopped(spin.requests, vm, now_ns)
        net = vm.tx_bytes_per_s == 0 and _has_stopped(spin.packets, vm, now_ns)
        severity = _severity(frame, vm, spin, disk, net) if disk or net else None
        if unreported := _unreported(frame, vm, spin):
            severity = CRITICAL if severity in (WARNING, CRITICAL) else WARNING
        if not severity or (severity == INFO and (vm.steal_pct or 0) >= FELT_STEAL_PCT):
            continue
        vcpus = (vcpu for vcpu in frame.vcpus if vcpu.key[0] == vm.key)
        busiest = max(vcpus, key=lambda vcpu: vcpu.cpu_pct or 0, default=None)
        if busiest and (busiest.cpu_pct or 0) >= LEAST_CPU_PCT:
            what = " and ".join(["disk I/O"] * disk + ["traffic"] * net)
            symptom = _symptom(vm, spin, busiest, severity, what, seconds)
            yield symptom._replace(evidence=symptom.evidence + unreported)


def _unreported(frame: Frame, vm: VmRow, spin: Spin) -> tuple[str, ...]:
    """The evidence if its balloon driver has stopped too. Later work shows that only that has."""
    if (report := overdue_report(frame.spans, vm)) is None:
        return ()
    seconds = age_s(report, frame.sample)
    due_ns = frame.sample.time_ns - (seconds - report.period_s) * 1e9 + TOGETHER_NS
    flows = filter(None, (spin.requests, spin.packets))
    if any(flow.watched and flow.still_since_ns > due_ns for flow in flows):
        return ()
    evidence = (wording.unreported(seconds, report.period_s),)
    if held := frame.memory_of(vm).ballooned_bytes:
        return *evidence, f"Its balloon holds {size(held)} of {size(vm.memory_bytes)}"
    return evidence


def _has_stopped(flow: Flow | None, vm: VmRow, now_ns: int) -> bool:
    """Whether the flow was steady enough that it cannot have merely paused."""
    if flow is None:
        return False
    if not flow.pause_ns:  # It may have stopped before vmtop started, or soon after.
        means = per(flow.total, vm.uptime_s), usual_per_s(flow, vm)
        return flow.active_intervals > 1 or all((mean or 0) >= LEAST_PER_S for mean in means)
    is_steady = flow.active_intervals >= STEADY_INTERVALS
    return is_steady and now_ns - flow.still_since_ns >= PAUSES * flow.pause_ns


def _severity(frame: Frame, vm: VmRow, spin: Spin, disk: bool, net: bool) -> str | None:
    flows = [flow for flow, has in ((spin.requests, disk), (spin.packets, net)) if flow and has]
    stops_ns = [flow.still_since_ns for flow in flows if flow.watched]
    if vm.drops_per_s and (stops_ns or net):  # It has ceased to take packets, too.
        return CRITICAL
    # It began before vmtop, so it is unknown how steady the work was. Packets that still arrive
    # tell nothing: they may be broadcasts, and a guest that is long dead has no buffers for them.
    if not stops_ns:
        return INFO if net else None
    if len(stops_ns) == 2:
        return CRITICAL
    if abs(spin.since_ns - stops_ns[0]) > TOGETHER_NS:
        return None
    if net:
        return WARNING if disk or vm.rx_bytes_per_s or not vm.has_disks else INFO
    vms = frame.sample.reading(VMS).data
    has_nic = vms is None or bool(vms.vms[vm.key].nics or vms.vms[vm.key].macs)
    return INFO if has_nic else WARNING


def _symptom(
    vm: VmRow, spin: Spin, vcpu: VcpuRow, severity: str, what: str, seconds: float
) -> Symptom:
    verb = {CRITICAL: "has", WARNING: "seems to have", INFO: "computes, or has"}[severity]
    flows = [flow for flow in (spin.requests, spin.packets) if flow]
    when = f"{format_duration(seconds)} ago"
    when = when if any(flow.watched for flow in flows) else "before vmtop started"
    stopped = f"its {what} stopped {when}" if what else "its kernel no longer reports"
    evidence = [f"vCPU {vcpu.index} never halts, and takes {pct(vcpu.cpu_pct)} of a core"]
    for flow, noun in ((spin.requests, "disk requests"), (spin.packets, "packets sent")):
        if flow and flow.total:
            period = "before that" if flow.watched else "over its life"
            evidence.append(f"No {noun}, against {rate(usual_per_s(flow, vm))}/s {period}")
    if vm.drops_per_s:
        evidence.append(f"Its tap drops {rate(vm.drops_per_s)} packets/s that it does not take")
    elif vm.rx_bytes_per_s:
        evidence.append("Packets still reach it, and get no answer")
    return Symptom(
        kind=LOCKED_UP,
        cause=f"lockup {vm.key}",
        severity=severity,
        harm=1,
        victims=(vm.name,),
        culprit=None,
        summary=f"{vm.name} {verb} locked up: {stopped}, and a vCPU spins.",
        evidence=tuple(evidence),
    ).advised(_advice(vm))


def _advice(vm: VmRow) -> Advice:
    text = "The fault is inside the guest. Look at its console for a panic, then reset it."
    if command := wording.virsh(vm, "screenshot"):
        return Advice(text, command)
    if command := managers.qm(vm, "guest cmd", "ping"):
        return Advice(text, command)
    return Advice(text, f"vmtop dump vcpus vm_health -n 3 --vm={quote(name_of(vm.name))}")
