"""A VM's exits, from the best source that has them."""

from msgspec import Struct

from vmtop.model.counters import growth, per
from vmtop.model.cpu.threads import VcpuRow
from vmtop.model.kvm.devices import device_at_port
from vmtop.model.kvm.exit_times import Cost, VmTimes, VmTrace, traces_by_vm
from vmtop.model.kvm.mmio import split_mmio
from vmtop.model.spans import SAMPLED, Change, Monitored, Span, Spans, changes_by_key
from vmtop.sample.exits import (
    DEBUGFS,
    FAULTS_EMULATED,
    FAULTS_TAKEN,
    PAGE_FAULT,
    PERF,
    PORT_IO,
    REASON_COUNTERS,
    REMAINDER,
    KvmCounters,
)
from vmtop.sample.trace import VmExits

USERSPACE = "userspace"
SAMPLING_ERROR = 0.5  # A remainder below this share of an estimate may be sampling error.

Counters = dict[str, int]
Rates = dict[str, float]

_NO_TRACE = VmTrace("", False, VmExits(), VmExits(), 1.0)


class ExitRow(Cost):
    key: tuple[str, str]
    vm: str
    reason: str
    per_s: float
    share_pct: float | None
    source: str
    port: str | None
    mmio_per_s: float | None = None
    user_mmio_per_s: float = 0.0  # The part of that which QEMU handles.
    address: str | None = None
    device: str | None = None


class _Counted(Struct, frozen=True, gc=False):
    source: str
    per_s: float
    counters: Change[Counters] | None = None  # None if it is the trace.


class ExitInputs(Struct, frozen=True, gc=False):
    """One VM's exit counters, from each of the kernel's sources that has them."""

    debugfs: Change[Counters] | None = None
    perf: Change[Counters] | None = None
    trace: VmTrace | None = None


def gather_exits(spans: Spans) -> dict[str, ExitInputs]:
    debugfs, perf = _kernel_counters(spans.of(DEBUGFS)), _kernel_counters(spans.of(PERF))
    traces = traces_by_vm(spans.exit_trace)
    return {
        key: ExitInputs(debugfs.get(key), perf.get(key), traces.get(key))
        for key in {*debugfs, *perf, *traces}
    }


def _kernel_counters(span: Span[KvmCounters] | None) -> dict[str, Change[Counters]]:
    if span is None or span.before is None:
        return {}
    return changes_by_key(span.before.vms, span.after.vms, span.seconds)


class Exits:
    """One VM's totals. Its rows, which take much longer, are derived when they are first read.

    A vCPU that ran without events may still have had exits: the tracepoint may be silent, or
    sampled.
    """

    def __init__(
        self,
        key: str,
        name: str,
        inputs: ExitInputs,
        monitored: Monitored | None,
        vcpus: list[VcpuRow],
        vcpus_slept: bool,
    ) -> None:
        self._key, self._name, self._vcpus = key, name, vcpus
        self._pci_regions = monitored.monitor.pci_regions if monitored else ()
        self._trace = trace = inputs.trace or _NO_TRACE
        self._reasons = _rates(trace.before.reasons, trace.after.reasons, trace.seconds)
        self._user = _rates(trace.before.user_reasons, trace.after.user_reasons, trace.seconds)
        by_trace = _Counted(trace.source, sum(self._reasons.values())) if self._reasons else None
        self._counted = counted = (
            _from_counters(DEBUGFS.name, inputs.debugfs)
            or (by_trace if not trace.source.endswith(SAMPLED) else None)
            or (_from_counters(monitored.source, monitored.exits) if monitored else None)
            or _from_counters(PERF.name, inputs.perf)
            or by_trace
        )
        self.per_s = counted.per_s if counted else None
        self.user_per_s = sum(self._user.values()) or None
        self.source = counted.source if counted else USERSPACE if self.user_per_s else None
        self._rows: tuple[ExitRow, ...] | None = None
        if vcpus_slept:
            self.per_s, self.user_per_s, self._rows = 0.0, 0.0, ()
            self.source = counted.source if counted else "threads"

    @property
    def rows(self) -> tuple[ExitRow, ...]:
        if self._rows is None:
            self._rows = self._derive_rows()
        return self._rows

    def _derive_rows(self) -> tuple[ExitRow, ...]:
        key, name, trace, scale = self._key, self._name, self._trace, 1.0
        if self._counted and self._reasons:
            scale = self._counted.per_s / sum(self._reasons.values())
            reasons = [(why, rate * scale, trace.source) for why, rate in self._reasons.items()]
        else:
            reasons = _combine_reasons(self._counted, self._user, trace.source.endswith(SAMPLED))
        rows = [
            ExitRow((key, why), name, why, rate, per(rate, self.per_s, 100), source, None)
            for why, rate, source in reasons
            if rate > 0
        ]
        self._add_devices(rows, scale)
        if rows and (trace.after.threads or trace.after.user_threads):
            times = VmTimes(trace, {vcpu.tid: vcpu for vcpu in self._vcpus}, scale)
            for row in rows:
                times.fill(row, row.reason)
        return tuple(rows)

    def _add_devices(self, rows: list[ExitRow], scale: float) -> None:
        old, new, seconds = self._trace.before, self._trace.after, self._trace.seconds
        addresses = _rates(old.addresses, new.addresses, seconds)
        addresses = {address: rate * scale for address, rate in addresses.items()}
        reasons, user_per_s = {r.reason: r.per_s for r in rows}, self._user.get("mmio", 0) * scale
        mmio = split_mmio(reasons, addresses, user_per_s, self._pci_regions)
        for row in rows:
            if row.reason in mmio:
                row.mmio_per_s, row.user_mmio_per_s, row.address, row.device = mmio[row.reason]
            elif row.reason in PORT_IO and (ports := _rates(old.ports, new.ports, seconds)):
                row.port = max(ports, key=ports.__getitem__)
                row.device = device_at_port(row.port)


def _combine_reasons(
    counted: _Counted | None, user_rates: Rates, is_sampled: bool
) -> list[tuple[str, float, str]]:
    """Combines KVM's per-reason counters with traced userspace exits.

    KVM counts only some reasons, and some back ends count none.
    """
    source = USERSPACE + SAMPLED if is_sampled else USERSPACE
    user = {why: (rate, source) for why, rate in user_rates.items()}
    if counted is None:
        return [(why, *found) for why, found in user.items()]
    own = {why: (rate, counted.source) for why, rate in _counted_reasons(counted).items()}
    borrowed = {why: user[why] for why in ("io", "mmio") if why in user and why not in own}
    explained = sum(rate for rate, _ in (own | borrowed).values())
    scale = min(1.0, counted.per_s / explained) if explained else 1.0
    reasons = [(why, rate * scale, by) for why, (rate, by) in (own | borrowed).items()]
    doubt = SAMPLING_ERROR * sum(rate for rate, _ in borrowed.values()) if is_sampled else 0.0
    remainder = counted.per_s - explained
    return [*reasons, (REMAINDER, remainder if remainder > doubt else 0.0, counted.source)]


def _rates(before: Counters, after: Counters, seconds: float) -> Rates:
    if before is after or not after:
        return {}
    return {
        name: grown / seconds
        for name, count in after.items()
        if (grown := count - before.get(name, 0)) > 0
    }


def _from_counters(source: str, counters: Change[Counters] | None) -> _Counted | None:
    if not (counters and counters.before and counters.seconds):
        return None
    exits = growth(counters.before.get("exits"), counters.after.get("exits"))
    return None if exits is None else _Counted(source, exits / counters.seconds, counters)


def _counted_reasons(counted: _Counted) -> Rates:
    if not ((counters := counted.counters) and counters.before and counters.seconds):
        return {}
    rates = _rates(counters.before, counters.after, counters.seconds)
    reasons = {why: rates[name] for name, why in REASON_COUNTERS.items() if name in rates}
    faults_per_s = rates.get(FAULTS_TAKEN, 0) - rates.get(FAULTS_EMULATED, 0)
    if faults_per_s > reasons.get(PAGE_FAULT, 0):
        reasons[PAGE_FAULT] = faults_per_s
    return reasons
