"""Times the run queue waits of VMs, and records who ran on the CPU meanwhile."""

from vmtop.collectors.tracing.bpf.module import RAW, Hook, Module, Part
from vmtop.collectors.tracing.bpf.tallies import Kind, Tally
from vmtop.collectors.tracing.bpf.windows import Windowed
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.tracing.totals.runq import MIN_WINDOW_S, RunqTotals, watched_threads
from vmtop.collectors.vms.guest import Guests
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


class RunqProbes(Windowed):
    part, needs, subject = PART, PART.hooks[-1:], "run queues"
    event_ns, min_window_s = 500, MIN_WINDOW_S

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        super().__init__(module, budget, owners)
        self.totals = RunqTotals(owners)
        self._map, self._watched = module.map("watched", "I", "B"), set[int]()
        self._roles: object = None

    @staticmethod
    def is_wanted(guests: Guests) -> bool:
        return bool(guests.all)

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
