"""Times the run queue waits of VMs, and records who ran on the CPU meanwhile."""

from collections.abc import Callable

from vmtop.collectors.tracing.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.tracing.bpf.tallies import Counter, Kind, Setting, Tally
from vmtop.collectors.tracing.bpf.windows import Windowed
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.tracing.totals.runq import MIN_WINDOW_S, RunqTotals, watched_threads

PART = Part(
    "runq.c",
    (
        Hook("on_free", RAW, "sched/sched_process_free"),
        Hook("on_wakeup", RAW, "sched/sched_wakeup"),
        Hook("on_switch", RAW, "sched/sched_switch"),
    ),
    maps=("watched",),
)
KINDS = (Kind.WAIT, Kind.HELD)


class RunqProbes(Windowed):
    hooks, gate, counter = PART.hooks, Setting.RUNQ_OPENED, Counter.RUNQ
    event_ns, min_window_s = 500, MIN_WINDOW_S

    def __init__(
        self, module: Module, drain: Callable[[], None], budget: float, owners: Owners
    ) -> None:
        super().__init__(module, drain, budget)
        self.totals, self._owners = RunqTotals(owners), owners
        self._map, self._watched = module.map("watched", "I", "B"), set[int]()
        self._roles: object = None

    def watch(self) -> None:
        guests = self._owners.guests
        roles = [(guest.key, guests.threads[guest.key].roles) for guest in guests.all]
        if roles == self._roles:
            return
        self._roles, wanted = roles, watched_threads(guests)
        for tid in self._watched - wanted:
            self._map.remove(tid)
        for tid in wanted - self._watched:
            self._map.put(tid)
        self._watched = wanted

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        scale = covered_ns / open_ns
        for kind, pid, holder, bucket, count, total_ns, max_ns, _, comm in tallies:
            if guest := self._owners.guest_of(pid):
                totals = self.totals.vms[guest.key]
                if kind == Kind.WAIT:
                    totals.waits.add(bucket, count * scale, total_ns * scale, max_ns)
                else:
                    owner = self._owners.of_process(holder, comm)
                    totals.held_ns[owner] += round(total_ns * scale)
        self.totals.cover(open_ns, covered_ns, 0)
