"""Stages the draws of a range of seeds, and scores vmtop's first finding in each. Needs root.

Seeds below 1000 are for tuning. Report only on seeds that nobody has looked at.
"""

import argparse
import signal
from pathlib import Path

from benchmarks.blind import failures, hosts, slowdowns
from benchmarks.blind.draws import draw
from benchmarks.blind.scoring import score, summary
from benchmarks.blind.staging import stage

FAMILIES = {"slowdowns": slowdowns.CASES, "failures": failures.CASES, "hosts": hosts.CASES}

parser = argparse.ArgumentParser(prog="python -m benchmarks.blind", description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int)
parser.add_argument("--family", choices=FAMILIES, default="slowdowns", help="of cases to draw from")
parser.add_argument("--case", help="stage only the seeds that draw this case")
parser.add_argument("--force", metavar="CASE", help="stage this case, whatever the seeds draw")
parser.add_argument("--crowd", type=int, default=0, metavar="N", help="add N busy guests")
parser.add_argument(
    "--directory",
    type=Path,
    default=Path("build/blind"),
    help="for the recordings; a draw that is there is only scored again (default: %(default)s)",
)
signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the lab cleans up.
arguments = parser.parse_args()
directory = arguments.directory.absolute() / arguments.family / (arguments.force or "")
directory.mkdir(parents=True, exist_ok=True)
print("| Seed | Fault | Shape | Store | Speed | First finding | |\n" + "|---" * 7 + "|")
scores = []
for seed in range(arguments.first, arguments.last + 1):
    each = draw(seed, FAMILIES[arguments.family], arguments.force)
    if arguments.case not in (None, each.fault):
        continue
    if not (directory / f"{each.seed}.json").exists():
        stage(each, directory, arguments.crowd)
    scores.append(score(each, directory))
    print(scores[-1], flush=True)
print("", *summary(scores), sep="\n")
