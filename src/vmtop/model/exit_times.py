"""The time that exits take, by vCPU and reason. A halt's time is idleness, and is kept apart."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from vmtop.model.counters import per, total
from vmtop.model.cpu import VcpuRow
from vmtop.model.spans import Traced
from vmtop.sample.exits import HALTS
from vmtop.sample.trace import ExitTimes, ExitTrace, VmExits

OVERRUN_SHARE = 1.1  # Of the traced time. An exit may begin just before an interval does.
_NONE = ExitTimes(0, 0, 0)
# The reason with which an exit reaches QEMU.
_USER_REASONS = {"io": "io", "IO_INSTRUCTION": "io", "mmio": "mmio"}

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


def is_whole(trace: Traced[ExitTrace]) -> bool:
    a, b = trace.before, trace.after
    return b.open_ns - a.open_ns == b.covered_ns - a.covered_ns and b.lost == a.lost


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


class VmTimes:
    def __init__(self, trace: Traced[ExitTrace], key: str) -> None:
        old, new = trace.before.vms.get(key, VmExits()), trace.after.vms[key]
        self.threads = _grown(old.threads, new.threads)
        self.user_threads = _grown(old.user_threads, new.user_threads)
        self._whole, self._seconds = is_whole(trace), trace.seconds
        self._traced_ns = trace.after.open_ns - trace.before.open_ns
        self._lossy = trace.after.lost != trace.before.lost

    def _share(self, times: ExitTimes) -> float | None:
        """Of one vCPU's time, from the trace alone. Tracing slows the exits that it times, so
        their mean must not be multiplied by the higher rate that a counter sees between windows."""
        if self._lossy:  # Nothing was timed around the losses.
            return per(times.total_ns * times.count, times.timed * self._seconds * 1e9)
        return per(times.total_ns, self._traced_ns)

    def _cost_pct(self, reasons: _Reasons, reason: str) -> float | None:
        """An exit's time is added when it ends. If that is more than the interval holds, the vCPU
        was paused or powered off since before it, and the cost within it is unknown."""
        shares = {why: self._share(times) for why, times in reasons.items() if why not in HALTS}
        own, all_shares = shares[reason], sum(filter(None, shares.values()))
        if own is None or all_shares <= OVERRUN_SHARE:
            return per(own, max(all_shares, 1), 100)
        largest = max(filter(None, shares.values()))
        return 100 * own if own < largest and all_shares - largest <= 1 else None

    def fill(self, cost: Cost, reason: str, tid: int | None = None) -> None:
        own, user = (
            list(each.values()) if tid is None else [each.get(tid, {})]
            for each in (self.threads, self.user_threads)
        )
        mean_us = _mean_us(own, reason)
        if reason in HALTS:  # A window sees only the short ones.
            cost.halt_ms = per(mean_us, 1000) if self._whole else None
            return
        timed = [each for each in own if reason in each and each[reason].timed]
        cost.mean_us = mean_us
        cost.cost_pct = total(self._cost_pct(each, reason) for each in timed) if timed else None
        cost.user_us = _mean_us(user, _USER_REASONS.get(reason) if any(own) else reason)


def derive_vcpu_exits(
    trace: Traced[ExitTrace] | None, names: dict[str, str], vcpus: list[VcpuRow]
) -> Iterator[VcpuExitRow]:
    """Where kvm_exit is silent, the exits that reached QEMU."""
    if trace is None:
        return
    indexes, sampled = {row.tid: row.index for row in vcpus}, not is_whole(trace)
    for key in (key for key in trace.after.vms if key in names):
        times, silent = VmTimes(trace, key), not trace.after.vms[key].threads
        source = trace.label(sampled).replace(trace.source, "userspace" if silent else trace.source)
        for tid, reasons in (times.user_threads if silent else times.threads).items():
            for reason, grown in reasons.items():
                per_s = grown.count / trace.seconds
                row = VcpuExitRow(
                    (key, tid, reason), names[key], indexes.get(tid), reason, per_s, source
                )
                times.fill(row, reason, tid)
                yield row
