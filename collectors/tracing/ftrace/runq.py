"""Times the run queue waits of VMs, and records who ran on the CPU meanwhile."""

from collections import defaultdict, deque

from vmtop.collectors.tracing.ftrace.instance import Chunk, Instance
from vmtop.collectors.tracing.ftrace.lines import SchedEvent, sched_events
from vmtop.collectors.tracing.ftrace.windows import WindowedTracer
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.tracing.totals.runq import MIN_WINDOW_S, RunqTotals, watched_threads
from vmtop.sample.trace import RunqTrace

BLAME_FROM_US = 50  # A shorter wait is wakeup latency, and is not attributed to anyone.


class RunqTracer(WindowedTracer):
    events = ("sched/sched_switch", "sched/sched_wakeup")
    min_window_s = MIN_WINDOW_S

    def __init__(self, instance: Instance, budget: float, owners: Owners) -> None:
        super().__init__(instance, budget)
        self._totals, self._owners = RunqTotals(owners), owners
        self._since_us: dict[int, int] = {}
        self._switches = defaultdict[int, deque[SchedEvent]](lambda: deque(maxlen=16))

    def account(self, chunk: Chunk, open_ns: int, covered_ns: int) -> int:
        watched, since, seen = watched_threads(self._owners.guests), self._since_us, 0
        for event in sched_events(chunk.text):
            if not seen and open_ns < covered_ns:
                # A thread that runs without a wakeup has waited since before the window opened.
                since = dict.fromkeys(watched, event.time_us)
            seen += 1
            waiter = event.tid if event.switches else event.other
            if waiter in watched:  # If it goes to sleep, its wakeup will start the wait again.
                since[waiter] = event.time_us
            if event.switches:
                self._switches[event.cpu].append(event)
                if (since_us := since.pop(event.other, None)) and not chunk.lost:
                    self._account_wait(event, since_us, covered_ns / open_ns)
        if chunk.lost or open_ns < covered_ns:
            self._since_us.clear()
        self._totals.cover(open_ns, covered_ns, chunk.lost)
        return seen

    def _account_wait(self, end: SchedEvent, since_us: int, scale: float) -> None:
        if (guest := self._owners.guest_of(end.other)) is None:
            return
        totals = self._totals.vms[guest.key]
        totals.waits.add_one((end.time_us - since_us) * 1000, scale)
        if end.time_us - since_us < BLAME_FROM_US:
            return
        switches = self._switches[end.cpu]
        began_us = since_us if len(switches) == 1 else switches[0].time_us
        for switch in switches:
            if (held_us := switch.time_us - max(began_us, since_us)) > 0:
                owner = self._owners.of_thread(switch.tid, switch.comm)
                totals.held_ns[owner] += round(held_us * 1000 * scale)
            began_us = switch.time_us

    def snapshot(self) -> RunqTrace:
        return self._totals.snapshot()
