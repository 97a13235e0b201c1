"""Measures vmtop beside its peers, and prints a table. Exits with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Iterator

from benchmarks import commands, fleet, probes, storm
from benchmarks.peers import Bench
from benchmarks.results import HEADING, Line
from tests.support.core import Lab

_LIVE = "busy", "idle", "thousand", "links", "disks", "fdb"
# These share their recordings.
_OTHERS: dict[str, Callable[[Lab], Iterator[Line]]] = {
    "reading": commands.reading,
    "anonymizing": commands.anonymizing,
    "seeking": commands.seeking,
    "fleet": fleet.fleet,
    "storm": storm.storm,
    "interrupts": probes.interrupts,
    "probes": probes.event_costs,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=(*_LIVE, *_OTHERS))
    parser.add_argument("--seconds", type=float, default=15, help="for each run of a dashboard")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    bench, met = Bench(arguments.seconds, arguments.runs), True
    print(HEADING)
    with Lab() as files:
        for part in arguments.only or (*_LIVE, *_OTHERS):
            with Lab() as lab:
                for line in _OTHERS[part](files) if part in _OTHERS else getattr(bench, part)(lab):
                    print(line, flush=True)
                    met &= line.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
