"""Totals of VM exits by VM, thread and reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.facts import TraceCoverage
from vmtop.sample.trace import ExitTimes, ExitTrace, VmExits

SETTLED_NS = 10 * 10**9
MAX_NAMES = 256  # A guest chooses its ports, so their number must be bounded.
MAX_ADDRESSES = 64
# A VM has a storm if it makes this many MMIO accesses in each of two periods in a row.
MMIO_STORM_PER_S, MMIO_PERIOD_NS = 4000, 900_000_000

_Threads = defaultdict[int, dict[str, list[float]]]


class _Totals:
    def __init__(self) -> None:
        self.threads: _Threads = defaultdict(dict)
        self.user_threads: _Threads = defaultdict(dict)
        self.ports: dict[str, float] = {}
        self.addresses: dict[str, float] = {}  # In the order of their last use.
        self.last: VmExits | None = None

    def snapshot(self) -> VmExits:
        if self.last is None:
            threads, user_threads = _rounded(self.threads), _rounded(self.user_threads)
            ports = {port: round(count) for port, count in self.ports.items()}
            addresses = {address: round(count) for address, count in self.addresses.items()}
            self.last = VmExits(
                _sums(threads), _sums(user_threads), ports, threads, user_threads, addresses
            )
        return self.last


def _rounded(threads: _Threads) -> dict[int, dict[str, ExitTimes]]:
    return {
        tid: {name: ExitTimes(*map(round, totals)) for name, totals in reasons.items()}
        for tid, reasons in threads.items()
    }


def _sums(threads: dict[int, dict[str, ExitTimes]]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for reasons in threads.values():
        for name, times in reasons.items():
            sums[name] += times.count
    return dict(sums)


class ExitTotals:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._vms: defaultdict[str, _Totals] = defaultdict(_Totals)
        self._covered_ns = self._open_ns = self._seen = self._lost = 0
        self._sampled_ns = -SETTLED_NS  # When, in covered time, events were last left out.
        self._accesses, self._period_began_ns = defaultdict[str, float](float), 0
        self.mmio_storms: dict[str, bool] = {}  # By VM. False after only one period.

    def _totals(self, tid: int) -> _Totals | None:
        if (guest := self._owners.guest_of(tid)) is None:
            return None
        totals = self._vms[guest.key]
        totals.last = None
        return totals

    def add(
        self, tid: int, reason: str, *, user: bool, count: float = 0, timed: int = 0, ns: int = 0
    ) -> None:
        if totals := self._totals(tid):
            reasons = (totals.user_threads if user else totals.threads)[tid]
            if reason in reasons or len(reasons) < MAX_NAMES:
                old = reasons.get(reason, (0, 0, 0))
                reasons[reason] = [old[0] + count, old[1] + timed, old[2] + ns]

    def add_port(self, tid: int, port: str, count: float) -> None:
        totals = self._totals(tid)
        if totals and (port in totals.ports or len(totals.ports) < MAX_NAMES):
            totals.ports[port] = totals.ports.get(port, 0) + count

    def add_accesses(self, accesses: Iterable[tuple[float, int, str]]) -> None:
        """Each is a count, a thread and an address. The busiest are added last, and so are kept."""
        changed = set()
        for count, tid, address in sorted(accesses):
            if (guest := self._owners.guest_of(tid)) and (totals := self._totals(tid)):
                self._accesses[guest.key] += count
                totals.addresses[address] = totals.addresses.pop(address, 0) + count
                changed.add(totals)
        for totals in changed:
            totals.addresses = dict(list(totals.addresses.items())[-MAX_ADDRESSES:])

    def _find_mmio_storms(self) -> None:
        if (period_ns := self._covered_ns - self._period_began_ns) >= MMIO_PERIOD_NS:
            least = MMIO_STORM_PER_S * period_ns / 1e9
            busy = (key for key, count in self._accesses.items() if count >= least)
            self.mmio_storms = {key: key in self.mmio_storms for key in busy}
            self._accesses.clear()
            self._period_began_ns = self._covered_ns

    def cover(self, open_ns: int, covered_ns: int, seen: int, lost: int) -> None:
        if seen and (lost or open_ns < covered_ns):
            self._sampled_ns = self._covered_ns + covered_ns
        self._seen, self._lost = self._seen + seen, self._lost + lost
        self._open_ns, self._covered_ns = self._open_ns + open_ns, self._covered_ns + covered_ns
        self._find_mmio_storms()

    def snapshot(self) -> ExitTrace:
        for key in self._vms.keys() - self._owners.running_vms():
            del self._vms[key]
        vms = {key: totals.snapshot() for key, totals in self._vms.items()}
        return ExitTrace(self._covered_ns, self._open_ns, self._seen, self._lost, vms)

    def coverage(self) -> dict[str, TraceCoverage]:
        """By VM key, for the VMs whose exits have been seen."""
        complete = self._covered_ns - self._sampled_ns >= SETTLED_NS
        level = TraceCoverage.COMPLETE if complete else TraceCoverage.SAMPLED
        return {key: level for key, totals in self._vms.items() if totals.snapshot().reasons}
