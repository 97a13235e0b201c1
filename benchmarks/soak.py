"""The dashboard on a large host, for longer than its history. Exits 1 if it grows, or is large."""

import argparse
import statistics
import sys

from benchmarks import hosts
from benchmarks.meter import Run, measure, running
from benchmarks.peers import PROGRAMS
from tests.support.churn import Churn
from tests.support.core import VMTOP, Lab

MAX_GROWTH_MIB, MAX_GROWTH_FDS = 3, 20  # A VM that is there or not makes some difference.
MAX_RATIO = 2  # To the memory of glances, with --steady: the VMs that are gone have a history too.
STRETCH_MINUTES = 5


def _stretch(run: Run) -> list[float]:
    """The medians of memory, open files and threads."""
    readings = []
    for _ in range(STRETCH_MINUTES):
        run.drain(60)
        run.output.clear()
        tree = run.tree()
        counts = sum(p.num_fds() for p in tree), sum(p.num_threads() for p in tree)
        readings.append((run.resident_mib(), *counts))
    return [statistics.median(each) for each in zip(*readings, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vms", type=int, default=1000, help="that stay")
    parser.add_argument("--qemu", action="store_true", help="they are QEMUs, which need no KVM")
    parser.add_argument("--steady", action="store_true", help="no other VMs come and go")
    parser.add_argument("--minutes", type=int, default=40)
    arguments, stretches = parser.parse_args(), []
    if arguments.minutes < 2 * STRETCH_MINUTES:
        parser.error(f"growth shows after {2 * STRETCH_MINUTES} minutes at the least")
    with Lab() as lab:
        host = hosts.empty_host(lab)
        add = hosts.add_idle_guests if arguments.qemu else hosts.add_light_vms
        add(lab, host, arguments.vms)
        # At its start, because it goes on growing, which would flatter vmtop.
        command, marker = PROGRAMS["glances"]
        peer_mib = measure((*host.prefix, *command), marker, lab.directory, 2, 2).rss_mib
        print(f"glances takes {peer_mib:.1f} MiB.\n")
        print("| Minutes | VMs come and gone | Memory, MiB | Ratio | Open files | Threads |")
        print("|---" * 6 + "|")
        churn = None if arguments.steady else Churn(lab, host, pause_s=0.3)
        with running((*host.prefix, *VMTOP), lab.directory) as run:
            for minute in range(STRETCH_MINUTES, arguments.minutes + 1, STRETCH_MINUTES):
                mib, fds, threads = _stretch(run)
                stretches.append((mib, fds))
                cells = f"{churn.rounds if churn else 0:,} | {mib:.1f} | {mib / peer_mib:.2f}"
                print(f"| {minute} | {cells} | {fds:,.0f} | {threads:.0f} |", flush=True)
    is_flat = mib - stretches[-2][0] <= MAX_GROWTH_MIB and fds - stretches[0][1] <= MAX_GROWTH_FDS
    is_large = arguments.steady and mib > MAX_RATIO * peer_mib
    return 0 if is_flat and not is_large else 1


if __name__ == "__main__":
    sys.exit(main())
