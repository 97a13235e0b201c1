"""Records a healthy host whose loads come and go, and lists every warning. Needs root."""

import argparse
import random
import signal
import time
from pathlib import Path

from benchmarks.blind import draws
from benchmarks.blind.scoring import diagnosed
from benchmarks.blind.slowdowns import CASES, Host
from tests.support.core import VMTOP, Lab, end

# One load of each group may run at a time, because they share a guest.
LOADS = (("harmless-neighbour", "computing"), ("busy-elsewhere",), ("own-load",), ("churn",))
SHORTEST_S, LONGEST_S = 2, 25  # Between two changes.


def stage(draw: draws.Draw, minutes: float, file: Path) -> None:
    chance, running = random.Random(draw.seed), dict[tuple[str, ...], str]()
    with Lab() as lab:
        host = Host(lab, draw)
        recorder = lab.spawn(*VMTOP, "record", file, "--force")
        end_s = time.monotonic() + minutes * 60
        while time.monotonic() < end_s:
            time.sleep(chance.uniform(SHORTEST_S, LONGEST_S))
            if (group := chance.choice(LOADS)) in running:
                host.turn(0, running.pop(group))
            else:
                host.turn(1, running.setdefault(group, chance.choice(group)))
        end(recorder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blind.mixed", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--directory", type=Path, default=Path("build/blind"))
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the lab cleans up.
    draw = draws.draw(arguments.seed, CASES)._replace(fault="steady", case=CASES["steady"])
    file = arguments.directory.absolute() / f"mixed-{draw.seed}.vmtop"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        stage(draw, arguments.minutes, file)
    count, warnings = 0, dict[tuple[str, int], str]()
    for frame in diagnosed(file, draw):
        count += 1
        for row in (row for row in frame.findings if row.is_trouble):
            warnings.setdefault((row.key, row.since_us), f"Sample {count}: {row.summary}")
    print(*warnings.values(), f"Warnings in {count} samples: {len(warnings)}", sep="\n")


if __name__ == "__main__":
    main()
