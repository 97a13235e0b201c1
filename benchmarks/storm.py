"""Measures how much each tracing method slows a guest that exits as fast as it can.

A guest's speed drifts by more than the effect, so each watcher is on for a second at a time, and is
compared with the seconds before and after. vmtop is switched off by stopping its processes at a
moment when its exit probes are detached.
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.results import Line
from tests.support import guests
from tests.support.core import Lab
from tests.support.watch import Tracer
from vmtop.collectors.system.hostfs import HostFs, read_link
from vmtop.collectors.tracing.bpf import exits
from vmtop.collectors.tracing.bpf.module import find_tracefs, load
from vmtop.collectors.tracing.bpf.room import room_for
from vmtop.collectors.tracing.bpf.tallies import Setting
from vmtop.collectors.tracing.ftrace.exits import ExitTracer
from vmtop.collectors.tracing.ftrace.instance import Instance

ROUNDS = 80
SPARE_SOCKET = "spare.qmp"  # vmtop may be stopped while it is connected.
Watcher = Callable[[], contextlib.AbstractContextManager[None]]


class Mean(NamedTuple):
    value: float
    error: float  # Half of its 95% confidence interval.


def vmtop(lab: Lab) -> Watcher:
    watch = Tracer("bpf", ()).watch(lab, "--qmp", lab.directory / SPARE_SOCKET, interval_s=1)
    watch.until(lambda frame: "sampling exits" in frame.source("bpf")["detail"])
    viewer = psutil.Process(watch.process.pid)
    (agent,) = viewer.children()
    lab.callback(agent.resume)

    def stop() -> None:
        while True:
            agent.suspend()
            time.sleep(0.05)
            files = [read_link(str(fd)) for fd in Path(f"/proc/{agent.pid}/fd").iterdir()]
            if files.count("anon_inode:[perf_event]") == 1:  # Only block_getrq is attached.
                return
            agent.resume()
            time.sleep(0.1)

    @contextlib.contextmanager
    def on() -> Iterator[None]:
        agent.resume()
        yield
        stop()

    stop()
    return on


def always_on_bcc(_: Lab) -> Watcher:
    room = room_for(online=2, possible=2, vms=1, threads=2, depths=[])
    (module,) = load(find_tracefs(HostFs()), [exits.PART], room)
    module.set(Setting.OPENED, 1)

    @contextlib.contextmanager
    def on() -> Iterator[None]:
        with contextlib.closing(module.attach()):
            yield

    return on


def plain_trace_pipe(lab: Lab) -> Watcher:
    instance = Instance(find_tracefs(HostFs()), "benchmark")
    lab.callback(instance.close)
    os.set_blocking(instance._pipe, True)
    lab.spawn("cat", stdin=instance._pipe, stdout=subprocess.DEVNULL)
    instance.switch(on=True)

    @contextlib.contextmanager
    def on() -> Iterator[None]:
        instance.enable(*ExitTracer.events)
        yield
        instance.enable(*ExitTracer.events, on=False)

    return on


def rate(guest: guests.Guest) -> float:
    before, began_s = guest.exits(), time.monotonic()
    time.sleep(1)
    return (guest.exits() - before) / (time.monotonic() - began_s)


def slowdowns_pct(makers: Mapping[str, Callable[[Lab], Watcher]], rounds: int) -> dict[str, Mean]:
    allowed = os.sched_getaffinity(0)
    *_, ours, theirs = sorted(allowed)
    with Lab() as lab:
        os.sched_setaffinity(0, {ours})
        lab.callback(os.sched_setaffinity, 0, allowed)
        spare = ("-qmp", f"unix:{lab.directory / SPARE_SOCKET},server,nowait")
        pinned = ("taskset", "--cpu-list", theirs)
        guest = guests.rom_guest(lab, "storm", "pio", *spare, prefix=pinned)
        watchers = {name: make(lab) for name, make in makers.items()}
        found: dict[str, list[float]] = {name: [] for name in watchers}
        before = rate(guest)
        for _ in range(rounds):
            for name, on in watchers.items():
                with on():
                    watched = rate(guest)
                alone = (before + (before := rate(guest))) / 2
                found[name].append(100 * (1 - watched / alone))
    return {
        name: Mean(statistics.mean(runs), 1.96 * statistics.stdev(runs) / math.sqrt(rounds))
        for name, runs in found.items()
    }


def storm(_files: Lab) -> Iterator[Line]:
    mean, error = slowdowns_pct({"vmtop": vmtop}, ROUNDS)["vmtop"]
    yield Line(f"A storming guest's slowdown, % (±{error:.1f})", mean, "", 0)
    yield Line("The upper end of that interval, %", mean + error, "the target", 2, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    makers = {"vmtop": vmtop, "BCC, always on": always_on_bcc, "trace_pipe": plain_trace_pipe}
    print("| Watched by | Slower by | 95% interval |\n|---|---|---|")
    for name, (mean, error) in slowdowns_pct(makers, parser.parse_args().rounds).items():
        print(f"| {name} | {mean:.1f}% | ±{error:.1f} |")


if __name__ == "__main__":
    main()
