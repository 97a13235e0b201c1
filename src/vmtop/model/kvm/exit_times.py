"""The time that exits take, by vCPU and reason. A halt is idle time, and is shown separately."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from vmtop.model.counters import per, total
from vmtop.model.cpu.threads import NS_TO_PCT, VcpuRow
from vmtop.model.spans import Traced
from vmtop.sample.exits import HALTS, PORT_IO
from vmtop.sample.trace import ExitTimes, ExitTrace, VmExits

OVERRUN_PCT = 110  # An exit may begin just before an interval does.
LEAST_TIMED = 10
_NONE, _NO_EXITS = ExitTimes(0, 0, 0), VmExits()
# The userspace exit reason for each KVM exit reason.
_USER_REASONS = dict.fromkeys(PORT_IO, "io")
_USER_REASONS |= dict.fromkeys(("mmio", "EPT_MISCONFIG", "npf", "DABT_LOW"), "mmio")

_Reasons = dict[str, ExitTimes]


class Cost(Struct, gc=False, kw_only=True):
    mean_us: float | None = None
    cost_pct: float | None = None
    user_us: float | None = None
    halt_ms: float | None = None


class VcpuExitRow(Cost):
    key: tuple[str, int, str]
    vm: str
    vcpu: int | None
    reason: str
    per_s: float
    source: str


def _is_whole(trace: Traced[ExitTrace]) -> bool:
    a, b = trace.before, trace.after
    return b.open_ns - a.open_ns == b.covered_ns - a.covered_ns and b.lost == a.lost


class VmTrace(Struct, frozen=True, gc=False):
    """One VM's part of the exit trace."""

    source: str  # With a suffix if it is sampled.
    is_whole: bool
    before: VmExits
    after: VmExits
    seconds: float  # As in `Change`.


def traces_by_vm(trace: Traced[ExitTrace] | None) -> dict[str, VmTrace]:
    if trace is None:
        return {}
    whole, traces = _is_whole(trace), {}
    source = trace.label(not whole)
    for key, after in trace.after.vms.items():
        before = trace.before.vms.get(key, _NO_EXITS)
        seconds = 1.0 if before is after else trace.seconds
        traces[key] = VmTrace(source, whole, before, after, seconds)
    return traces


def _grown(old: dict[int, _Reasons], new: dict[int, _Reasons]) -> dict[int, _Reasons]:
    return {
        tid: {
            why: ExitTimes(b.count - a.count, b.timed - a.timed, b.total_ns - a.total_ns)
            for why, b in reasons.items()
            if b != (a := old.get(tid, {}).get(why, _NONE))
            and (b.count >= a.count and b.timed >= a.timed and b.total_ns >= a.total_ns)
        }
        for tid, reasons in new.items()
    }


def _mean_us(threads: Iterable[_Reasons], reason: str | None) -> float | None:
    found = [reasons[reason] for reasons in threads if reason in reasons]
    return per(sum(each.total_ns for each in found), sum(each.timed for each in found), 1e-3)


def _whole_costs(reasons: _Reasons, seconds: float) -> dict[str, float]:
    """An exit's time is added when it ends. If that is more than the interval holds, the vCPU was
    paused or powered off since before it, and the cost of that reason within it is unknown."""
    costs = {why: times.total_ns * NS_TO_PCT / seconds for why, times in reasons.items()}
    while sum(costs.values()) > OVERRUN_PCT:
        del costs[max(costs, key=costs.__getitem__)]
    return _scaled_to(min(sum(costs.values()), 100), costs)


def _scaled_to(pct: float, costs: dict[str, float]) -> dict[str, float]:
    return {why: per(cost, sum(costs.values()), pct) or 0.0 for why, cost in costs.items()}


def _sampled_costs(reasons: _Reasons, seconds: float, vcpu: VcpuRow | None) -> dict[str, float]:
    """Estimates each reason's cost as its rate times its mean duration.

    Only exits inside sampling windows are timed, and tracing slows those. If the estimate exceeds
    the time that the vCPU spent outside its guest, the means are too high. The vCPU's own clock
    then gives the total, and the trace gives only each reason's share.
    """
    costs = {
        why: times.total_ns / times.timed * times.count * NS_TO_PCT / seconds
        for why, times in reasons.items()
    }
    outside_pct = 100 - (vcpu.guest_pct or 0 if vcpu else 0)
    if sum(costs.values()) > outside_pct:  # One preempted exit distorts a small sample's mean.
        costs = {why: cost for why, cost in costs.items() if reasons[why].timed >= LEAST_TIMED}
    if sum(costs.values()) <= outside_pct:
        return costs
    if vcpu is None or vcpu.host_pct is None:
        return {}
    return _scaled_to(min(vcpu.host_pct + (vcpu.steal_pct or 0), outside_pct), costs)


class VmTimes:
    def __init__(self, trace: VmTrace, vcpus: Mapping[int, VcpuRow], scale: float = 1) -> None:
        """`vcpus` is by thread id. `scale` converts the trace's counts to a better source's."""
        old, new = trace.before, trace.after
        self.threads = _grown(old.threads, new.threads)
        self.user_threads = _grown(old.user_threads, new.user_threads)
        self._whole = trace.is_whole
        self._costs: dict[int, dict[str, float]] = {}  # By thread and reason, if they are known.
        for tid, reasons in self.threads.items():
            timed = {why: each for why, each in reasons.items() if each.timed and why not in HALTS}
            self._costs[tid] = (
                _whole_costs(timed, trace.seconds)
                if self._whole
                else _sampled_costs(timed, trace.seconds / scale, vcpus.get(tid))
            )

    def _cost_pct(self, reason: str, tids: Iterable[int]) -> float | None:
        timed = [tid for tid in tids if self.threads.get(tid, {}).get(reason, _NONE).timed]
        return total(self._costs[tid].get(reason) for tid in timed) if timed else None

    def fill(self, cost: Cost, reason: str, tid: int | None = None) -> None:
        own, user = (
            list(each.values()) if tid is None else [each.get(tid, {})]
            for each in (self.threads, self.user_threads)
        )
        mean_us = _mean_us(own, reason)
        if reason in HALTS:  # A sampling window sees only short halts.
            cost.halt_ms = per(mean_us, 1000) if self._whole else None
            return
        cost.mean_us = mean_us
        cost.cost_pct = self._cost_pct(reason, self.threads if tid is None else [tid])
        cost.user_us = _mean_us(user, _USER_REASONS.get(reason) if any(own) else reason)


def derive_vcpu_exits(
    trace: Traced[ExitTrace] | None, names: dict[str, str], vcpus: list[VcpuRow]
) -> Iterator[VcpuExitRow]:
    """One row for each vCPU and reason. If kvm_exit is silent, the rows are of userspace exits."""
    if trace is None:
        return
    indexes, by_tid = {row.tid: row.index for row in vcpus}, {row.tid: row for row in vcpus}
    for key, own in traces_by_vm(trace).items():
        if key not in names:
            continue
        times, silent = VmTimes(own, by_tid), not own.after.threads
        source = own.source.replace(trace.source, "userspace") if silent else own.source
        for tid, reasons in (times.user_threads if silent else times.threads).items():
            for reason, grown in reasons.items():
                per_s = grown.count / trace.seconds
                row = VcpuExitRow(
                    (key, tid, reason), names[key], indexes.get(tid), reason, per_s, source
                )
                times.fill(row, reason, tid)
                yield row
