"""Totals of run queue waits by VM, and of who ran on the CPU meanwhile."""

import operator
from collections import Counter, defaultdict

from vmtop.collectors.tracing.totals.accumulators import REST, ByOwner, Histogram
from vmtop.collectors.tracing.totals.owners import Owner, Owners
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.trace import RunqTrace, VmWaits

MIN_WINDOW_S = 0.05  # A wait is seen only if it lies within one sampling window.
NAMED_FROM_SHARE, NAMED_FROM_NS = 0.1, 1_000_000


def watched_threads(guests: Guests) -> set[int]:
    tids = set[int]()
    for guest in guests.all:
        roles = guests.threads[guest.key].roles
        tids.update((guest.vm.pid, *roles.vcpus.values(), *roles.iothreads))
        tids.update(roles.vhosts, guest.kernel_vhosts)
    return tids


class WaitTotals:
    def __init__(self) -> None:
        self.waits = Histogram()
        self.held_ns = Counter[Owner]()  # Since the last snapshot.
        self._holders = ByOwner[int](0, operator.add)
        self._last: VmWaits | None = None

    def snapshot(self, sampled: bool) -> VmWaits:
        """Only the main holders are named, or each of a hundred VMs would list all the others."""
        waits, last = self.waits.snapshot(sampled), self._last
        if last and last.waits is waits and not (self.held_ns or last.vms or last.programs):
            return last
        least_ns = max(self.held_ns.total() * NAMED_FROM_SHARE, NAMED_FROM_NS)
        for owner, ns in self.held_ns.items():
            self._holders.add(owner if ns >= least_ns else REST, ns)
        self.held_ns.clear()
        self._last = VmWaits(waits, *self._holders.snapshot())
        return self._last


class RunqTotals:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self.vms: defaultdict[str, WaitTotals] = defaultdict(WaitTotals)
        self._covered_ns = self._open_ns = self._lost = 0
        self._sampled = False

    def cover(self, open_ns: int, covered_ns: int, lost: int) -> None:
        self._sampled = bool(lost) or open_ns < covered_ns
        self._open_ns, self._covered_ns = self._open_ns + open_ns, self._covered_ns + covered_ns
        self._lost += lost

    def snapshot(self) -> RunqTrace:
        running = self._owners.running_vms()
        for key in self.vms.keys() - running:
            del self.vms[key]
        vms = {key: totals.snapshot(self._sampled) for key, totals in self.vms.items()}
        return RunqTrace(self._covered_ns, self._open_ns, self._lost, vms)
