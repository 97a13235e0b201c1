"""Compares the sample size with `atop -w`, and times opening and seeking in a day's recording."""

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
from tests.support.core import VMTOP, Lab, run
from tests.support.dashboard import Dashboard
from vmtop.gc_tuning import tune_gc
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.recording.format import DELTA, FILE_HEAD
from vmtop.recording.recording import Cursor

SAMPLES = 60
SEEKS = 200
GUESTS = 100
# How many guests are busy, and whether they flood the others.
HOSTS = {"idle": (0, False), "20 busy": (20, False), "overcommitted": (20, True)}


def record_both(lab: Lab, prefix: tuple[str, ...]) -> tuple[Path, float, float]:
    """Record with both at once. atop's first sample covers the time since boot, and is omitted."""
    ours, theirs, first = lab.path(".vmtop"), lab.path(".atop"), lab.path(".atop")
    run("atop", "-w", first, "1", "1")
    atop = lab.spawn("atop", "-w", theirs, "1", SAMPLES + 1)
    run(*prefix, *VMTOP, "record", ours, "-n", SAMPLES - 1)
    atop.wait()
    theirs_bytes = theirs.stat().st_size - first.stat().st_size
    return ours, ours.stat().st_size / SAMPLES, theirs_bytes / SAMPLES


def lengthen(source: Path, target: Path, samples: int) -> None:
    """Repeat the real records at later times, a second apart."""
    records = [each for each in Cursor(FileRecording(str(source))).read() if each.is_sample]
    parent = 0
    with open(target, "wb") as file:
        file.write(FILE_HEAD)
        for number, real in zip(range(samples), itertools.cycle(records)):
            time_us = records[0].time_us + number * 10**6
            record = real._replace(time_us=time_us, parent=parent if real.kind == DELTA else 0)
            file.write(record.pack())
            parent = record.checksum()


def time_seeks(path: Path) -> tuple[list[float], float]:
    """The ms from a seek to a drawn page, and the MiB that the process then holds."""
    feed = Feed(FileRecording(str(path)))
    dashboard, rng, times_ms = Dashboard(feed, size=(160, 48)), random.Random(1), []
    tune_gc()  # As the dashboard does.
    feed.settle()
    assert feed.player
    for _ in range(SEEKS):
        time_us, began_s = rng.randint(feed.player.first_us, feed.end_us), time.perf_counter()
        feed.seek(time_us)
        dashboard.page()
        times_ms.append((time.perf_counter() - began_s) * 1000)
    feed.settle()
    dashboard.close()
    return sorted(times_ms), psutil.Process().memory_info().rss / 2**20


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    met, sources = True, {}
    with Lab() as files:
        print("| Guests | vmtop, bytes a sample | atop -w | Ratio |\n|---|---|---|---|")
        for what, (busy, flood) in HOSTS.items():
            with Lab() as lab:
                host = hosts.empty_host(lab)
                hosts.add_idle_guests(lab, host, GUESTS - busy)
                hosts.add_busy_guests(lab, host, busy, flood)
                sources[what], ours, theirs = record_both(files, host.prefix)
            print(f"| {what} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)
            met &= ours < theirs
        print("\n| Guests | Length | MiB | First paint, s | Seek p50, ms | p99, ms | RSS, MiB |")
        print("|---" * 7 + "|")
        for (what, source), hours in itertools.product(sources.items(), (1, 24)):
            path = files.path(".vmtop")
            lengthen(source, path, hours * 3600)
            command = (*VMTOP, "replay", str(path))
            runs = (measure(command, "guest-", files.directory, 0, 0.1) for _ in range(3))
            paint_s = statistics.median(cost.first_paint_s for cost in runs)
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                times_ms, rss_mib = fresh.apply(time_seeks, [path])
            p50, p99 = times_ms[SEEKS // 2], times_ms[SEEKS * 99 // 100 - 1]
            size = f"{what} | {hours} h | {path.stat().st_size / 2**20:.0f}"
            print(f"| {size} | {paint_s:.2f} | {p50:.0f} | {p99:.0f} | {rss_mib:.0f} |", flush=True)
            met &= paint_s < 1 and p99 < 100
            path.unlink()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
