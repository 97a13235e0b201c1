"""How long VMs wait for a CPU, and for whom."""

from collections.abc import Callable

from vmtop.collectors.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.bpf.tallies import Counter, Kind, Setting, Tally
from vmtop.collectors.bpf.windows import Windowed
from vmtop.collectors.ledgers.owners import Owners
from vmtop.collectors.ledgers.runq import MIN_WINDOW_S, RunqLedger, watched_threads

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
        self.ledger, self._owners = RunqLedger(owners), owners
        self._map, self._watched = module.map("watched", "I", "B"), set[int]()
        self._roles: object = None

    def watch(self) -> None:
        roles = [(guest, guest.roles) for guest in self._owners.guests.all]
        if roles == self._roles:
            return
        self._roles, wanted = roles, watched_threads(self._owners.guests)
        for tid in self._watched - wanted:
            self._map.remove(tid)
        for tid in wanted - self._watched:
            self._map.put(tid)
        self._watched = wanted

    def account(self, tallies: list[Tally], open_ns: int, covered_ns: int) -> None:
        scale = covered_ns / open_ns
        for kind, pid, holder, bucket, count, total_ns, max_ns, _, comm in tallies:
            if guest := self._owners.guest_of(pid):
                totals = self.ledger.vms[guest.key]
                if kind == Kind.WAIT:
                    totals.waits.add(bucket, count * scale, total_ns * scale, max_ns)
                else:
                    owner = self._owners.of_process(holder, comm)
                    totals.held_ns[owner] += round(total_ns * scale)
        self.ledger.cover(open_ns, covered_ns, 0)
