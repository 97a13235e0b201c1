"""How much each way of watching slows a guest that exits as fast as it can."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from tests.lab import guests
from tests.lab.core import VMTOP, Lab

ALWAYS_ON_BCC = """
import sys, time
from vmtop.collectors.bpf import exits
from vmtop.collectors.bpf.module import Module, find_tracefs
from vmtop.collectors.bpf.tallies import Counter, Setting
from vmtop.collectors.hostfs import HostFs
module = Module(find_tracefs(HostFs()), [exits.PART])
links = module.attach(exits.PART.hooks)
module.set(Setting.EXITS_OPENED, 1)
while True:
    time.sleep(1)
    list(module.take())
"""
PLAIN_TRACE_PIPE = """
mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing/instances
mkdir vmtop-benchmark; trap 'kill $!; wait; rmdir vmtop-benchmark' TERM
for event in exit entry userspace_exit pio; do
    echo 1 > vmtop-benchmark/events/kvm/kvm_$event/enable
done
cat vmtop-benchmark/trace_pipe & wait
"""
WATCHERS = {
    "vmtop": (*VMTOP, "dump"),
    "vmtop --no-bpf": (*VMTOP, "dump", "--no-bpf"),
    "BCC, always on": (sys.executable, "-c", ALWAYS_ON_BCC),
    "trace_pipe, read whole": ("unshare", "--mount", "sh", "-c", PLAIN_TRACE_PIPE),
}
WARM_UP_S = 6


@contextlib.contextmanager
def watching(command: tuple[str, ...], cpu: int) -> Iterator[None]:
    with Lab() as lab:
        lab.spawn("taskset", "--cpu-list", cpu, *command, stdout=subprocess.DEVNULL)
        time.sleep(WARM_UP_S)
        yield


def rate(count: Callable[[], int], seconds: float) -> float:
    before, began_s = count(), time.monotonic()
    time.sleep(seconds)
    return (count() - before) / (time.monotonic() - began_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each measurement")
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    *_, ours, guests_cpu = sorted(os.sched_getaffinity(0))
    slowdowns: dict[str, list[float]] = {name: [] for name in WATCHERS}
    with Lab() as lab:
        # With a spare socket, neither the benchmark nor vmtop waits for the other.
        pinned, spare = (
            ("taskset", "--cpu-list", guests_cpu),
            f"unix:{lab.path('.qmp')},server,nowait",
        )
        guest = guests.rom_guest(lab, "storm", "pio", "-qmp", spare, prefix=pinned)
        alone = [rate(guest.exits, arguments.seconds)]
        for _ in range(arguments.runs):
            for name, command in WATCHERS.items():
                with watching(command, ours):
                    watched = rate(guest.exits, arguments.seconds)
                alone.append(rate(guest.exits, arguments.seconds))
                slowdowns[name].append(100 * (1 - watched / statistics.mean(alone[-2:])))
    print(f"Alone: {statistics.median(alone):,.0f} exits a second; {arguments.runs} runs\n")
    print("| Watched by | Slower by, median | Middle half |\n|---|---|---|")
    for name, runs in slowdowns.items():
        low, median, high = statistics.quantiles(runs)
        print(f"| {name} | {median:.1f}% | {low:.1f}% to {high:.1f}% |")
    return 0 if statistics.median(slowdowns["vmtop"]) <= 3 else 1


if __name__ == "__main__":
    sys.exit(main())
