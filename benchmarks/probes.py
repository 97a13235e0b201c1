"""Measures what the BPF probes cost: the time of an event, and the interrupts of attaching."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import baseline
from benchmarks.results import Line
from tests.support import devices, guests
from tests.support.core import VMTOP, Lab, run
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf.block import TRACING_NS, BlockProbes
from vmtop.collectors.tracing.bpf.module import Module, find_tracefs, load
from vmtop.collectors.tracing.bpf.probes import SWITCH_NS, Probes
from vmtop.collectors.tracing.bpf.room import room_for
from vmtop.collectors.tracing.bpf.runq import RunqProbes
from vmtop.collectors.tracing.bpf.tallies import Counter, Setting

ROUNDS, WARM_UP_S, MEASURED_S = 15, 12, 20
_NAPS = "import time\nwhile True: time.sleep(5e-5)"  # About 20,000 switches a second.
_YIELDS = """import os, threading
def run():
    while True: os.sched_yield()
threading.Thread(target=run).start()
run()"""


def _module(kind: type[Probes]) -> Module:
    room = room_for(online=2, possible=2, vms=1, threads=2, depths=[256])
    return load(find_tracefs(HostFs()), [kind.part], room)[0]


def _event_costs_ns(module: Module, work: Callable[[], object]) -> tuple[float, float]:
    """What a counted and a gated event add to `work`, which runs on one CPU."""

    def time_ns() -> int:
        began_ns = time.perf_counter_ns()
        work()
        return time.perf_counter_ns() - began_ns

    counted, gated = [], []
    for _ in range(ROUNDS):
        alone_ns = time_ns()
        with contextlib.closing(module.attach()):
            gated_ns, before = time_ns(), module.count(Counter.EVENTS)
            module.set(Setting.OPENED, 1)
            counted_ns = time_ns()
            module.set(Setting.OPENED, 0)
        events = module.count(Counter.EVENTS) - before
        module.take()
        counted.append((counted_ns - alone_ns) / events)
        gated.append((gated_ns - alone_ns) / events)
    return statistics.median(counted), statistics.median(gated)


def event_costs(lab: Lab) -> Iterator[Line]:
    """Beside the estimates from which the agent plans its windows."""
    runq, block = _module(RunqProbes), _module(BlockProbes)
    pinned = "taskset", "-c", min(os.sched_getaffinity(0))
    (image := lab.path(".img")).write_bytes(bytes(16 << 20))
    disk = devices.loop_device(lab, image)
    reads = "dd", f"if={disk.path}", "of=/dev/null", "iflag=direct", "bs=512"
    switch = _event_costs_ns(
        runq, lambda: run(*pinned, "perf", "bench", "sched", "pipe", "-l", 50_000)
    )
    request = _event_costs_ns(block, lambda: run(*pinned, *reads, "count=20000"))
    yield Line("A context switch, counted, ns", switch[0], "the estimate", RunqProbes.event_ns)
    yield Line("A context switch, gated, ns", switch[1], "the estimate", RunqProbes.gated_ns)
    traced_ns = BlockProbes.event_ns + TRACING_NS
    yield Line("A block request, traced, ns", request[0], "the estimate", traced_ns)
    yield Line("A block request, gated, ns", request[1], "the estimate", BlockProbes.gated_ns)
    began_s = time.process_time()
    for _ in range(ROUNDS):
        runq.attach().close()
    programs = ROUNDS * len(RunqProbes.part.hooks)
    switch_us = (time.process_time() - began_s) * 1e6 / programs / (os.cpu_count() or 1)
    yield Line("Attaching and detaching, µs a CPU", switch_us, "the estimate", SWITCH_NS / 1000)


def _interrupts(cpu: int) -> int:
    """Function calls from other CPUs, by which the kernel patches its code."""
    lines = Path("/proc/interrupts").read_text().splitlines()
    return int(next(line for line in lines if "Function call" in line).split()[1 + cpu])


def _interrupts_per_s(lab: Lab, command: Sequence[object], cpu: int) -> float:
    samples = WARM_UP_S + MEASURED_S + 2
    process = lab.spawn(*command, "dump", "sources", "-n", samples, stdout=subprocess.DEVNULL)
    time.sleep(WARM_UP_S)
    before = _interrupts(cpu)
    time.sleep(MEASURED_S)
    per_s = (_interrupts(cpu) - before) / MEASURED_S
    process.wait()
    return per_s


def interrupts(_files: Lab) -> Iterator[Line]:
    """Of a CPU that has only a guest, while vmtop samples the events of another CPU."""
    *_, shared, isolated = sorted(os.sched_getaffinity(0))
    beside = "taskset", "-c", str(shared)
    loads: dict[str, Callable[[Lab], object]] = {
        "some context switches": lambda lab: lab.spawn(*beside, sys.executable, "-c", _NAPS),
        "a storm of them": lambda lab: lab.spawn(*beside, sys.executable, "-c", _YIELDS),
        "an exit storm": lambda lab: guests.rom_guest(lab, "storm", "pio", prefix=beside),
    }
    for name, start in loads.items():
        with Lab() as lab:
            guests.rom_guest(lab, "isolated", "spin", prefix=("taskset", "-c", str(isolated)))
            start(lab)
            versions = VMTOP, baseline.vmtop()
            ours, theirs = (_interrupts_per_s(lab, (*beside, *each), isolated) for each in versions)
        yield Line(f"Interrupts of another CPU, {name}, /s", ours, baseline.COMMIT, theirs, 1)
