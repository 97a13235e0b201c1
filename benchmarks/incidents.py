"""Stages the lab's incidents and controls, records them, and prints what vmtop found and when.

One vmtop runs from before the onset, and one starts in mid-incident. --judge stages nothing.
--vary stages them at other sizes and loads, and leaves the committed recordings unchanged.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.support import overlay
from tests.support.core import VMTOP, end
from tests.support.incidents import CASES, Stage
from tests.support.judge import RECORDINGS, STARTS, judge
from vmtop.recording.files import FileRecording
from vmtop.recording.marks import NOTE, encode_marks, make_mark

HEALTHY_S, LATE_S, INCIDENT_S = 6.5, 2, 10.5


def stage(name: str, directory: Path, seed: str | None) -> None:
    onsets, recorders = {}, []
    paths = {start: directory / f"{name}.{start}.vmtop" for start in STARTS}
    with Stage(seed and f"{seed} {name}") as lab:
        lab.add_bystanders()
        network = overlay.start_overlay(lab)
        steps = CASES[name][0](lab, network)
        next(steps)
        for start, path in paths.items():
            onsets[start] = time.time_ns() // 1000
            recorders.append(lab.spawn(*network.near.prefix, *VMTOP, "record", path, "--force"))
            if start == STARTS[0]:
                time.sleep(HEALTHY_S)
                onsets[start] = time.time_ns() // 1000
                next(steps, None)
                time.sleep(LATE_S)
        time.sleep(INCIDENT_S)
        for recorder in recorders:
            end(recorder)
    for start, path in paths.items():
        FileRecording(str(path)).append(encode_marks(onsets[start], [make_mark(NOTE, "onset")]))
        path.chmod(0o644)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="(default: all)")
    parser.add_argument("--judge", action="store_true", help="use the existing recordings")
    parser.add_argument("--vary", metavar="SEED", help="choose other sizes and loads")
    parser.add_argument("--directory", type=Path, help="for the recordings")
    arguments = parser.parse_args()
    default = Path(tempfile.mkdtemp(prefix="vmtop-incidents-")) if arguments.vary else RECORDINGS
    directory = arguments.directory or default
    print(f"The recordings are in {directory}.\n")
    print("| Case | Kind | Victim | Culprit | Running, s | Started in it, s |\n" + "|---" * 6 + "|")
    all_correct = True
    for name in arguments.names or CASES:
        if not arguments.judge:
            stage(name, directory, arguments.vary)
        verdicts = [judge(name, start, directory) for start in STARTS]
        cells = [each or "" for each in CASES[name][1]] + [str(verdict) for verdict in verdicts]
        print(f"| {name.replace('-', ' ')} | {' | '.join(cells)} |", flush=True)
        all_correct &= not any(verdict.mistake for verdict in verdicts)
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
