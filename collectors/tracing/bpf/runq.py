"""Times the run queue waits of VMs, and records who ran on the CPU meanwhile."""

from vmtop.collectors.tracing.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.tracing.bpf.probes import Probes
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally, grouped
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.tracing.totals.runq import MIN_WINDOW_S, RunqTotals, watched_threads
from vmtop.sample.trace import RunqTrace

PART = Part(
    "runq",
    (
        Hook("on_free", RAW, "sched/sched_process_free"),
        Hook("on_wakeup", RAW, "sched/sched_wakeup"),
        Hook("on_switch", RAW, "sched/sched_switch"),
    ),
    lambda room: {
        "tallies": 4096 + 32 * room.vms,
        "watched": room.threads,
        "waiters": room.threads,
    },
)
_WAIT = Kind.WAIT.value


class RunqProbes(Probes):
    part, needs, subject = PART, PART.hooks[-1:], "run queues"
    event_ns, gated_ns, min_window_s = 500, 200, MIN_WINDOW_S

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.totals = RunqTotals(owners)
        self._map, self._watched = module.map("watched", "I", "B"), set[int]()
        self._roles: object = None

    def snapshot(self) -> RunqTrace:
        self._watch()
        return self.totals.snapshot()

    async def remove_stale(self) -> None:
        """A thread that ends between two windows leaves its entry behind."""
        waiters = self.module.map("waiters", "Q", "2Q")
        waiters.remove_if(lambda _, waiter: not self._owners.guest_of(waiter[1]))

    def _watch(self) -> None:
        guests = self._owners.guests
        roles = [(guest.key, guests.threads[guest.key].roles) for guest in guests.all]
        if roles == self._roles:
            return
        wanted = watched_threads(guests)
        for tid in self._watched - wanted:
            self._map.remove(tid)
        self._watched = {tid for tid in wanted if tid in self._watched or self._map.put(tid)}
        self._roles = roles if self._watched == wanted else None

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        scale, owners, waits = covered_ns / open_ns, self._owners, []
        for tally in tallies:
            if tally.kind == _WAIT:
                waits.append(tally)
            elif guest := owners.guest_of(tally.who):
                owner = owners.of_process(tally.a, tally.comm)
                self.totals.vms[guest.key].held_ns[owner] += round(tally.total_ns * scale)
        for group in grouped(waits):
            if guest := owners.guest_of(group.who):
                self.totals.vms[guest.key].waits.add_all(group.counts, scale)
        self.totals.cover(open_ns, covered_ns, 0)
