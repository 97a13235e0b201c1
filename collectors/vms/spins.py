"""Remembers how steadily each guest works, and reports those that spin and do nothing else.

It reads nothing from the host. A guest may stay locked up for hours, which is longer than a frame
can look back, so the agent keeps the history.
"""

from dataclasses import dataclass

from vmtop.collectors.base import Collector, Result
from vmtop.collectors.vms.totals import Total, Totals
from vmtop.sample.core import STALE, Sample
from vmtop.sample.health import SPINS, Flow, Spin, Spins
from vmtop.sample.vms import THREADS, VMS, Process

# Of the time, on a CPU or waiting for one. The kernel adds a wait only when it ends.
RUNNABLE_SHARE = 0.8
PAUSE_HALF_LIFE_NS = 10 * 10**9  # A pause is forgotten at this rate while a flow goes on.


@dataclass(slots=True)
class _History:
    process: Process
    requests: Flow | None = None
    packets: Flow | None = None
    spinning_ns: int | None = None
    spin: Spin | None = None
    survived_ns: int = 0


class SpinCollector(Collector[Spins]):
    source = SPINS

    def __init__(self) -> None:
        self._histories: dict[str, _History] = {}
        self._time_ns = 0
        self._totals: Totals | None = None

    async def collect(self) -> Result[Spins]:
        spins = {key: each.spin for key, each in self._histories.items() if each.spin}
        return Result(Spins(spins), detail="guests that spin, and whose I/O and traffic stand")

    def observe(self, sample: Sample) -> None:
        threads, vms = sample.reading(THREADS), sample.reading(VMS).data
        if vms is None or threads.data is None or threads.status == STALE:
            self._histories = {}
            return
        if threads.time_ns <= self._time_ns:
            return
        before_ns, now_ns = self._time_ns, threads.time_ns
        totals = Totals(sample)
        earlier, self._totals = self._totals or totals, totals
        known, self._histories, self._time_ns = self._histories, {}, now_ns
        for key, process in threads.data.vms.items():
            old = known.get(key)
            history = self._histories[key] = old or _History(process)
            if old and old.process is process:  # None of its threads has run.
                history.spinning_ns = history.spin = None
            elif vm := vms.vms.get(key):
                requests = _advanced(history.requests, earlier.requests(key), totals.requests(key))
                packets = _advanced(history.packets, earlier.packets(vm), totals.packets(vm))
                spins = _spins(history.process, process, now_ns - before_ns)
                _note(history, requests, packets, spins, before_ns)
                history.process = process


def _spins(before: Process, after: Process, span_ns: int) -> bool:
    return any(
        now.run_ns + now.wait_ns - was.run_ns - was.wait_ns >= RUNNABLE_SHARE * span_ns
        for index, now in after.vcpus.items()
        if (was := before.vcpus.get(index))
    )


def _advanced(flow: Flow | None, before: Total | None, after: Total | None) -> Flow | None:
    """The same object if the counter stands, or is unknown for now, as when a socket is busy."""
    if after is None:
        return flow
    if flow is None or after.value < flow.total:
        return Flow(after.value, after.time_ns)
    if after.value == flow.total:
        return flow
    before_ns = before.time_ns if before else flow.still_since_ns
    decay = 0.5 ** (max(after.time_ns - before_ns, 0) / PAUSE_HALF_LIFE_NS)
    return Flow(
        total=after.value,
        still_since_ns=after.time_ns,
        watched=flow.watched + after.value - flow.total,
        active_ns=flow.active_ns + after.time_ns - flow.still_since_ns,
        active_intervals=flow.active_intervals + 1,
        pause_ns=max(round(flow.pause_ns * decay), before_ns - flow.still_since_ns),
    )


def _note(
    history: _History, requests: Flow | None, packets: Flow | None, spins: bool, before_ns: int
) -> None:
    stands = requests is history.requests and packets is history.packets
    if (spin := history.spin) and not stands:
        flows = filter(None, (spin.requests, spin.packets))
        began_ns = max(spin.since_ns, *(flow.still_since_ns for flow in flows))
        history.survived_ns = max(history.survived_ns, before_ns - began_ns)
    history.requests, history.packets = requests, packets
    history.spinning_ns = (history.spinning_ns or before_ns) if spins else None
    if history.spinning_ns and stands and (requests or packets):
        history.spin = spin or Spin(history.spinning_ns, requests, packets, history.survived_ns)
    else:
        history.spin = None
