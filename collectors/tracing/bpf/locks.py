"""How long VMs wait for the kernel's locks, and who else waits for the same ones."""

import operator
from collections import Counter as Sums
from collections.abc import Callable

from vmtop.collectors.tracing.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.tracing.bpf.tallies import Counter, Kind, Setting, Tally
from vmtop.collectors.tracing.bpf.windows import Windowed
from vmtop.collectors.tracing.totals.accumulators import ByOwner
from vmtop.collectors.tracing.totals.owners import Owner, Owners
from vmtop.sample.trace import LockTrace, VmLockWaits

PART = Part(
    "locks.c",
    (
        Hook("on_lock_taken", RAW, "lock/contention_end"),
        Hook("on_lock_wait", RAW, "lock/contention_begin"),
    ),
)
KINDS = (Kind.LOCK,)
MIN_WAIT_NS = 1_000_000  # For one lock in one reading. Shorter waits are left out.
MAX_CONTENDERS = 3


class LockProbes(Windowed):
    hooks, gate, counter = PART.hooks, Setting.LOCKS_OPENED, Counter.LOCKS
    event_ns, min_window_s = 300, 0.1

    def __init__(
        self, module: Module, drain: Callable[[], None], budget: float, owners: Owners
    ) -> None:
        super().__init__(module, drain, budget)
        self._owners, self._covered_ns = owners, 0
        self._totals_ns, self._contenders = Sums[str](), dict[str, ByOwner[int]]()

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        self._covered_ns += covered_ns
        by_lock: dict[tuple[int, int], Sums[Owner]] = {}
        for tally in tallies:
            owner = self._owners.of_process(tally.who, tally.comm)
            by_lock.setdefault((tally.a, tally.b), Sums())[owner] += (
                tally.total_ns * covered_ns // open_ns
            )
        for waits in by_lock.values():
            for owner, ns in waits.items():
                if owner.vm and ns >= MIN_WAIT_NS:
                    self._totals_ns[owner.vm] += ns
                    contenders = self._contenders.setdefault(owner.vm, ByOwner(0, operator.add))
                    for contender, contender_ns in waits.most_common(MAX_CONTENDERS):
                        contenders.add(contender, contender_ns)

    def snapshot(self) -> LockTrace:
        for key in self._contenders.keys() - self._owners.running_vms():
            del self._contenders[key], self._totals_ns[key]
        vms = {
            k: VmLockWaits(self._totals_ns[k], *own.snapshot())
            for k, own in self._contenders.items()
        }
        return LockTrace(self._covered_ns, 0, vms)
