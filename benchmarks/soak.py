"""Runs the dashboard on a large host for longer than its history lasts.

Exits with 1 if its memory or open files keep growing, or its memory is too large.
"""

import argparse
import statistics
import sys

from benchmarks import hosts
from benchmarks.meter import Run, measure, running
from benchmarks.peers import PROGRAMS
from tests.support.churn import Churn
from tests.support.core import VMTOP, Lab

MAX_GROWTH_MIB, MAX_GROWTH_FDS = 3, 20  # Allows for a VM that comes and goes.
# To the memory of glances. Applies only with --steady, because exited VMs have a history too.
MAX_RATIO = 2.5
PERIOD_MINUTES = 5


def _measure_period(run: Run) -> list[float]:
    """The medians of memory, open files and threads."""
    readings = []
    for _ in range(PERIOD_MINUTES):
        run.drain(60)
        assert run.is_alive, f"vmtop has exited: {run.output[-4000:].decode(errors='replace')}"
        run.output.clear()
        tree = run.tree()
        counts = sum(p.num_fds() for p in tree), sum(p.num_threads() for p in tree)
        readings.append((run.resident_mib(), *counts))
    return [statistics.median(each) for each in zip(*readings, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vms", type=int, default=1000, help="the number of permanent VMs")
    parser.add_argument("--qemu", action="store_true", help="use QEMU guests, which need no KVM")
    parser.add_argument("--steady", action="store_true", help="no other VMs come and go")
    parser.add_argument("--minutes", type=int, default=40)
    arguments, periods = parser.parse_args(), []
    if arguments.minutes < 2 * PERIOD_MINUTES:
        parser.error(f"measuring growth takes at least {2 * PERIOD_MINUTES} minutes")
    with Lab() as lab:
        host = hosts.empty_host(lab)
        add = hosts.add_idle_guests if arguments.qemu else hosts.add_light_vms
        add(lab, host, arguments.vms)
        # Measure glances at its start: it keeps growing, which would favour vmtop.
        command, marker = PROGRAMS["glances"]
        peer_mib = measure((*host.prefix, *command), marker, lab.directory, 2, 2).rss_mib
        print(f"glances takes {peer_mib:.1f} MiB.\n")
        print("| Minutes | VMs come and gone | Memory, MiB | Ratio | Open files | Threads |")
        print("|---" * 6 + "|")
        churn = None if arguments.steady else Churn(lab, host, pause_s=0.3)
        with running((*host.prefix, *VMTOP), lab.directory) as run:
            for minute in range(PERIOD_MINUTES, arguments.minutes + 1, PERIOD_MINUTES):
                mib, fds, threads = _measure_period(run)
                periods.append((mib, fds))
                cells = f"{churn.rounds if churn else 0:,} | {mib:.1f} | {mib / peer_mib:.2f}"
                print(f"| {minute} | {cells} | {fds:,.0f} | {threads:.0f} |", flush=True)
    is_flat = mib - periods[-2][0] <= MAX_GROWTH_MIB and fds - periods[0][1] <= MAX_GROWTH_FDS
    is_large = arguments.steady and mib > MAX_RATIO * peer_mib
    return 0 if is_flat and not is_large else 1


if __name__ == "__main__":
    sys.exit(main())
