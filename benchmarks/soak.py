"""The dashboard beside VMs that come and go, for longer than its history. Exits 1 if it grows."""

import argparse
import statistics
import sys

from benchmarks import hosts
from benchmarks.meter import running
from tests.lab.churn import Churn
from tests.lab.core import VMTOP, Lab

MAX_GROWTH_MIB, MAX_GROWTH_FDS = 3, 20  # A VM that is there or not makes some difference.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vms", type=int, default=1000, help="that stay")
    parser.add_argument("--qemu", action="store_true", help="they are QEMUs, which need no KVM")
    parser.add_argument("--minutes", type=int, default=40)
    arguments, stretches = parser.parse_args(), []
    print("| Minutes | VMs that have come and gone | Memory, MiB | Open files | Threads |")
    print("|---" * 5 + "|")
    with Lab() as lab:
        host = hosts.empty_host(lab)
        add = hosts.add_idle_guests if arguments.qemu else hosts.add_light_vms
        add(lab, host, arguments.vms)
        churn = Churn(lab, host, pause_s=0.3)
        with running((*host.prefix, *VMTOP), lab.directory) as run:
            for minute in range(5, arguments.minutes + 1, 5):
                readings = []
                for _ in range(5):
                    run.drain(60)
                    run.output.clear()
                    tree = run.tree()
                    counts = sum(p.num_fds() for p in tree), sum(p.num_threads() for p in tree)
                    readings.append((run.resident_mib(), *counts))
                stretches.append([statistics.median(each) for each in zip(*readings, strict=True)])
                figures = " | ".join(f"{figure:,.0f}" for figure in stretches[-1])
                print(f"| {minute} | {churn.rounds:,} | {figures} |", flush=True)
    (old_mib, *_), (mib, fds, _) = stretches[-2:]
    return 0 if mib - old_mib <= MAX_GROWTH_MIB and fds - stretches[0][1] <= MAX_GROWTH_FDS else 1


if __name__ == "__main__":
    sys.exit(main())
