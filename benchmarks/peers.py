"""Compares vmtop with htop, btop, glances and `bridge`, each at 1 s and 160x48.

Exits with 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

from benchmarks import hosts
from benchmarks.meter import Cost, measure, running
from tests.support import devices
from tests.support.core import VMTOP, Lab
from tests.support.overlay import Host

WARM_UP_S = 12  # BPF has been compiled by then.
FDB_LOADS = 15  # The kernel's time for one load varies threefold.
# Each command, and text that appears once it lists the VMs or any processes.
PROGRAMS = {
    "vmtop": ((*VMTOP, "-d", "1"), "guest-"),
    "htop": (("htop", "-d", "10"), "Command"),
    "btop": (("btop",), "Program"),
    "glances": (("glances", "-t", "1", "--disable-check-update"), "VIRT"),
}
KEYS = (("G", r"-1000 of 1,000"), ("g", r" 1-\d+ of 1,000"), ("M", "▼RSS"), ("P", "▼CPU%"))
_LOAD_FDB = """
import time
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.net.fdb import FdbCollector
began_s = time.monotonic()
print([len(FdbCollector(HostFs()).read().data.entries), time.monotonic() - began_s])
"""


class Line(NamedTuple):
    measure: str
    ours: float
    peer: str
    theirs: float
    target: float | None  # The highest ratio that passes.

    @property
    def met(self) -> bool:
        return self.target is None or self.ours <= self.target * self.theirs

    def __str__(self) -> str:
        ours, theirs = (f"{n:,.{0 if n >= 50 else 2}f}" for n in (self.ours, self.theirs))
        ratio = f"{self.ours / self.theirs:.2f}" if self.theirs >= 0.01 else ""
        aim = "" if self.target is None else f"{self.target:g}{'' if self.met else ', missed'}"
        return f"| {self.measure} | {ours} | {self.peer} | {theirs} | {ratio} | {aim} |"


def _key_p99_ms(lab: Lab, host: Host) -> float:
    with running((*host.prefix, *VMTOP), lab.directory) as run:
        run.drain(WARM_UP_S)
        return run.time_keys(KEYS * 75)[296]


class Bench:
    def __init__(self, seconds: float, runs: int) -> None:
        self._seconds, self._runs = seconds, runs

    def _costs(self, lab: Lab, host: Host, pids: Sequence[int], *peers: str) -> list[Cost]:
        """The median costs of vmtop and of each peer. Their runs are interleaved."""
        (lab.directory / ".config/btop").mkdir(parents=True, exist_ok=True)
        (lab.directory / ".config/btop/btop.conf").write_text("update_ms = 1000\n")
        runs: dict[str, list[Cost]] = {name: [] for name in ("vmtop", *peers)}
        for name in list(runs) * self._runs:
            command, marker = PROGRAMS[name]
            # For glances, only the first paint and the memory are used.
            times_s = {"vmtop": (WARM_UP_S, self._seconds), "glances": (2, 2)}
            times = times_s.get(name, (2, self._seconds))
            runs[name].append(
                measure((*host.prefix, *command), marker, lab.directory, *times, pids)
            )
        columns = (zip(*map(astuple, each), strict=True) for each in runs.values())
        return [Cost(*map(statistics.median, each)) for each in columns]

    def guests(self, lab: Lab, host: Host) -> Iterator[Line]:
        pids = hosts.add_idle_guests(lab, host, 100)
        ours, htop, glances = self._costs(lab, host, pids, "htop", "glances")
        yield Line("CPU, 100 idle QEMUs, %", ours.cpu_pct, "htop", htop.cpu_pct, 0.6)
        yield Line("The QEMUs' CPU meanwhile, %", ours.guests_pct, "htop", htop.guests_pct, None)
        yield Line("First paint, 100, s", ours.first_paint_s, "glances", glances.first_paint_s, 1.5)

    def busy(self, lab: Lab, host: Host) -> Iterator[Line]:
        pids = hosts.add_idle_guests(lab, host, 80) + hosts.add_busy_guests(
            lab, host, 20, flood=False
        )
        ours, btop, htop = self._costs(lab, host, pids, "btop", "htop")
        yield Line("Output, busy screen, B/s", ours.bytes_per_s, "btop", btop.bytes_per_s, 1)
        yield Line("CPU, 20 of 100 QEMUs busy, %", ours.cpu_pct, "htop", htop.cpu_pct, None)

    def thousand(self, lab: Lab, host: Host) -> Iterator[Line]:
        pids = hosts.add_light_vms(lab, host, 100)
        (few,) = self._costs(lab, host, pids)
        pids += hosts.add_light_vms(lab, host, 900, first=100)
        ours, htop, glances = self._costs(lab, host, pids, "htop", "glances")
        yield Line("CPU, 1,000 light VMs, %", ours.cpu_pct, "htop", htop.cpu_pct, 0.5)
        yield Line("CPU, 1,000 light VMs, %", ours.cpu_pct, "with 100", few.cpu_pct, 10)
        yield Line(
            "First paint, 1,000, s", ours.first_paint_s, "glances", glances.first_paint_s, 1.5
        )
        yield Line("Memory, 1,000, MiB", ours.rss_mib, "glances", glances.rss_mib, 2)
        p99_ms = statistics.median(_key_p99_ms(lab, host) for _ in range(self._runs))
        yield Line("Key to repaint, 1,000, p99 ms", p99_ms, "the aim", 50, 1)

    def disks(self, lab: Lab, host: Host) -> Iterator[Line]:
        costs = []
        (image := lab.path(".img")).write_bytes(bytes(1 << 16))
        for count in (20, 180):
            for _ in range(count):
                with open(devices.loop_device(lab, image).path, "rb") as device:
                    device.read(1)  # vmtop does not list a device that was never used.
            hosts.add_light_vms(lab, host, 1, first=count)
            costs += self._costs(lab, host, ())
        yield Line("CPU, 200 disks, %", costs[1].cpu_pct, "with 20", costs[0].cpu_pct, 10)

    def fdb(self, lab: Lab, host: Host) -> Iterator[Line]:
        hosts.add_light_vms(lab, host, 1)
        costs = self._costs(lab, host, ())
        for numbers in (range(10_000), range(10_000, 100_000)):
            macs = (f"02:00:00:{n >> 16:02x}:{n >> 8 & 255:02x}:{n & 255:02x}" for n in numbers)
            host.bridge(*(f"fdb add {mac} dev vxlan100 dst 10.0.0.2 self" for mac in macs))
            costs += self._costs(lab, host, ())
        ours_s, theirs_s = [], []
        for _ in range(FDB_LOADS):
            count, load_s = json.loads(host.run(sys.executable, "-c", _LOAD_FDB))
            assert count >= 100_000
            began_s, command = time.monotonic(), (*host.prefix, "bridge", "fdb", "show")
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            ours_s, theirs_s = [*ours_s, load_s], [*theirs_s, time.monotonic() - began_s]
        load_s, show_s = statistics.median(ours_s), statistics.median(theirs_s)
        yield Line("Loading 100,000 fdb entries, s", load_s, "`bridge fdb show`", show_s, 1.25)
        none, some, many = (cost.cpu_pct for cost in costs)
        yield Line("CPU, 100,000 fdb entries, %", many, "with 10,000", some, 10)
        yield Line("CPU, 100,000 fdb entries, %", many, "with none", none, 1.25)


def main() -> int:
    parts = ("guests", "busy", "thousand", "disks", "fdb")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--seconds", type=float, default=15, help="for each run")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    bench, met = Bench(arguments.seconds, arguments.runs), True
    print("| Measure | vmtop | Beside | Its figure | Ratio | Aim |\n" + "|---" * 6 + "|")
    for part in arguments.only or parts:
        with Lab() as lab:
            for line in getattr(bench, part)(lab, hosts.empty_host(lab)):
                print(line, flush=True)
                met &= line.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
