"""How long VMs wait for the kernel's locks, and who else waits for the same ones."""

import operator
import os
from collections import Counter as Sums

from vmtop.collectors.tracing.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.tallies import Tally
from vmtop.collectors.tracing.totals.accumulators import ByOwner
from vmtop.collectors.tracing.totals.owners import Owner, Owners
from vmtop.sample.trace import LockTrace, VmLockWaits

PART = Part(
    "locks",
    (
        Hook("on_lock_taken", RAW, "lock/contention_end"),
        Hook("on_lock_wait", RAW, "lock/contention_begin"),
    ),
    lambda room: {"tallies": 4096 + 8 * room.vms, "lock_waits": 4096 + room.threads},
)
MIN_WAIT_NS = 1_000_000  # For one lock in one reading. Shorter waits are left out.
MAX_CONTENDERS = 3


class LockProbes(Probes):
    part, needs, subject = PART, PART.hooks[-1:], "locks"
    event_ns, gated_ns, min_window_s = 300, 100, 0.1

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self._covered_ns = 0
        self._totals_ns, self._contenders = Sums[str](), dict[str, ByOwner[int]]()

    async def remove_stale(self) -> None:
        """A wait that outlasts its window, or whose end was missed, leaves its entry behind."""
        proc, waits = self._owners.fs.proc, self.module.map("lock_waits", "I", "2Q")
        waits.remove_if(
            lambda tid, wait: wait[0] < self.opened_ns or not os.path.exists(f"{proc}/{tid}")
        )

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
