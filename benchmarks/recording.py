"""The size of a sample beside `atop -w`'s, and opening and seeking in a recording of a day."""

import argparse
import itertools
import multiprocessing
import random
import statistics
import sys
import time
from pathlib import Path

import psutil

from benchmarks import hosts
from benchmarks.meter import measure
from tests.lab.core import VMTOP, Lab, run
from vmtop.recording.codec import Encoder
from vmtop.recording.files import FileTape
from vmtop.recording.format import FILE_HEAD
from vmtop.recording.reader import Reader
from vmtop.sample import patch
from vmtop.sources.feed import Feed
from vmtop.themes.look import Look
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.terminal import calm_garbage_collector

SAMPLES = 60
SEEKS = 200


def record_both(lab: Lab, prefix: tuple[str, ...]) -> tuple[Path, float, float]:
    """Side by side. atop's first sample, which covers the time since boot, is left out."""
    ours, theirs, first = lab.path(".vmtop"), lab.path(".atop"), lab.path(".atop")
    run("atop", "-w", first, "1", "1")
    atop = lab.spawn("atop", "-w", theirs, "1", SAMPLES + 1)
    run(*prefix, *VMTOP, "record", ours, "-n", SAMPLES - 1)
    atop.wait()
    theirs_bytes = theirs.stat().st_size - first.stat().st_size
    return ours, ours.stat().st_size / SAMPLES, theirs_bytes / SAMPLES


def lengthen(source: Path, target: Path, samples: int) -> None:
    """Repeat the changes between real samples, so that every counter goes on growing."""
    trees = [entry.tree for entry in Reader(FileTape(str(source))).read()]
    changes = [patch.diff(old, new) for old, new in itertools.pairwise(trees)]
    encoder, tree = Encoder(), trees[0]
    with open(target, "wb") as file:
        file.write(FILE_HEAD)
        for number in range(samples):
            file.write(encoder.encode(tree).pack())
            place = number % len(changes)
            tree = _grown(tree, changes[place], trees[place + 1])


def _grown(old: object, change: object, real: object) -> object:
    if isinstance(old, int) and isinstance(change, int):
        return old + change
    if isinstance(old, dict) and isinstance(change, dict) and isinstance(real, dict):
        return old | {k: _grown(old.get(k), c, real[k]) for k, c in change.items() if k in real}
    return real


def seek_about(path: Path) -> tuple[list[float], float]:
    """The ms from a seek to a drawn page, and the MiB that the process then holds."""
    feed = Feed(FileTape(str(path)))
    board, rng, times_ms = Dashboard(feed, Look("dark")), random.Random(1), []
    calm_garbage_collector()  # As the dashboard does.
    feed.settle()
    assert feed.player
    for _ in range(SEEKS):
        time_us, began_s = rng.randint(feed.player.first_us, feed.end_us), time.perf_counter()
        feed.seek(time_us)
        board.draw(160, 48)
        times_ms.append((time.perf_counter() - began_s) * 1000)
    feed.settle()
    return sorted(times_ms), psutil.Process().memory_info().rss / 2**20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guests", type=int, default=100)
    parser.add_argument("--busy", type=int, default=20, help="how many of them read and send")
    arguments = parser.parse_args()
    met = True
    with Lab() as files:
        print("| Guests | vmtop, bytes a sample | atop -w | Ratio |\n|---|---|---|---|")
        for busy in (0, arguments.busy):
            with Lab() as lab:
                host = hosts.empty_host(lab)
                hosts.add_idle_guests(lab, host, arguments.guests - busy)
                hosts.add_busy_guests(lab, host, busy)
                source, ours, theirs = record_both(files, host.prefix)
            what = f"{arguments.guests}, {busy} of them busy"
            print(f"| {what} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)
            met &= ours < theirs
        print("\n| Length | MiB | First paint, s | Seek p50, ms | Seek p99, ms | RSS, MiB |")
        print("|---|---|---|---|---|---|")
        for hours in (1, 24):
            path = files.path(".vmtop")
            lengthen(source, path, hours * 3600)
            command = (*VMTOP, "replay", str(path))
            runs = (measure(command, "guest-", str(files.directory), 0, 0.1) for _ in range(3))
            paint_s = statistics.median(cost.first_paint_s for cost in runs)
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                times_ms, rss_mib = fresh.apply(seek_about, [path])
            p50, p99 = times_ms[SEEKS // 2], times_ms[SEEKS * 99 // 100]
            size = f"{hours} h | {path.stat().st_size / 2**20:.0f}"
            print(f"| {size} | {paint_s:.2f} | {p50:.0f} | {p99:.0f} | {rss_mib:.0f} |", flush=True)
            met &= paint_s < 1 and p99 < 100
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
