"""Counts and times exits by vCPU and reason."""

from collections import Counter

from vmtop.collectors.tracing.ftrace.instance import Chunk, Instance
from vmtop.collectors.tracing.ftrace.lines import (
    ENTRY,
    EXIT,
    MMIO,
    PORT,
    SPIN,
    USER_ENTRY,
    USER_EXIT,
    kvm_events,
)
from vmtop.collectors.tracing.ftrace.windows import WindowedTracer
from vmtop.collectors.tracing.totals.exits import ExitTotals
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.sample.exits import WFE
from vmtop.sample.trace import ExitTrace

# What each event ends. On arm64, no earlier event than the entry marks the return from QEMU.
_ENDS = {ENTRY: (USER_EXIT, EXIT), USER_ENTRY: (USER_EXIT,)}
_EVENTS = ("exit", "entry", "userspace_exit", "fpu", "pio", "mmio", "fast_mmio", "wfx_arm64")


class ExitTracer(WindowedTracer):
    events = tuple(f"kvm/kvm_{name}" for name in _EVENTS)
    min_window_s = 0.002

    def __init__(self, instance: Instance, budget: float, owners: Owners) -> None:
        super().__init__(instance, budget)
        self.totals = ExitTotals(owners)
        self._outside: dict[tuple[int, str], tuple[bytes, int]] = {}

    def account(self, chunk: Chunk, open_ns: int, covered_ns: int) -> int:
        counts, timed, spent_us = (Counter[tuple[int, str, bytes]]() for _ in range(3))
        outside, events = self._outside, list(kvm_events(chunk.text))
        if events and open_ns < covered_ns:
            # A window is longer than was measured if the agent lost its CPU right after opening it.
            seen_ns = (events[-1].time_us - events[0].time_us) * 1000
            open_ns = min(max(open_ns, seen_ns), covered_ns - 1)
        for tid, time_us, kind, name in events:
            if kind == SPIN:
                if (left := outside.get((tid, EXIT))) and left[0] == b"WFx":
                    outside[tid, EXIT] = WFE.encode(), left[1]
                    if counts[tid, EXIT, left[0]]:  # Its exit may have been in the last chunk.
                        counts[tid, EXIT, left[0]] -= 1
                        counts[tid, EXIT, WFE.encode()] += 1
            elif kind not in _ENDS:
                counts[tid, kind, name] += 1
                outside[tid, kind] = name, time_us
            for ended in _ENDS.get(kind, ()):
                if (left := outside.pop((tid, ended), None)) and not chunk.lost:
                    timed[tid, ended, left[0]] += 1
                    spent_us[tid, ended, left[0]] += time_us - left[1]
        if chunk.lost or open_ns < covered_ns:
            outside.clear()
        seen = counts.total() + timed.total()
        read = chunk.text.count(b"\n")  # All lines, since lost events include unused kinds.
        scale = (1 + chunk.lost / max(read, 1)) * covered_ns / open_ns
        accesses = []
        for key in counts | timed:
            (tid, kind, name), count = key, counts[key] * scale
            reason = name.decode(errors="replace")
            if kind == PORT:
                self.totals.add_port(tid, reason, count)
            elif kind == MMIO:
                accesses.append((count, tid, reason))
            else:
                user, ns = kind == USER_EXIT, spent_us[key] * 1000
                self.totals.add(tid, reason, user=user, count=count, timed=timed[key], ns=ns)
        self.totals.add_accesses(accesses)
        self.totals.cover(open_ns, covered_ns, seen, chunk.lost)
        return seen

    def snapshot(self) -> ExitTrace:
        return self.totals.snapshot()
