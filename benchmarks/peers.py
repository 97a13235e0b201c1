"""Compares the dashboard with the baseline, htop, btop, glances and `bridge`, at 1 s and 160x48."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple

from benchmarks import baseline, hosts
from benchmarks.meter import Cost, measure, running
from benchmarks.results import Line
from tests.support.core import VMTOP, Lab
from tests.support.overlay import Host
from vmtop.recording.ring_buffer import KEEP_US

WARM_UP_S = 12  # BPF has been compiled by then.
SETTLED_S = 25  # The compiler slows busy guests, which are queried more often for 15 s after that.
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


def _key_p99_ms(lab: Lab, host: Host) -> float:
    with running((*host.prefix, *VMTOP), lab.directory) as run:
        run.drain(WARM_UP_S)
        return run.time_keys(KEYS * 75)[296]


def _mib_with_full_history(lab: Lab, host: Host) -> float:
    """At ten samples a second, it has as many after 3 minutes as it ever keeps at one."""
    with running((*host.prefix, *VMTOP, "-d", "0.1"), lab.directory) as run:
        run.drain(KEEP_US / 1e7)
        return run.resident_mib()


class Bench:
    def __init__(self, seconds: float, runs: int) -> None:
        self._seconds, self._runs = seconds, runs

    def _costs(
        self, lab: Lab, host: Host, pids: Sequence[int], *peers: str, after_s: float = WARM_UP_S
    ) -> list[Cost]:
        """The median costs of vmtop and of each peer. Their runs are interleaved."""
        (lab.directory / ".config/btop").mkdir(parents=True, exist_ok=True)
        (lab.directory / ".config/btop/btop.conf").write_text("update_ms = 1000\n")
        runs: dict[str, list[Cost]] = {name: [] for name in ("vmtop", *peers)}
        for name in list(runs) * self._runs:
            is_baseline = name == baseline.COMMIT
            command, marker = (baseline.vmtop(), "guest-") if is_baseline else PROGRAMS[name]
            # For glances, only the first paint and the memory are used.
            warm_up_s = after_s if is_baseline or name == "vmtop" else 2
            times = (2, 2) if name == "glances" else (warm_up_s, self._seconds)
            runs[name].append(
                measure((*host.prefix, *command), marker, lab.directory, *times, pids)
            )
        columns = (zip(*map(astuple, each), strict=True) for each in runs.values())
        return [Cost(*map(statistics.median, each)) for each in columns]

    def busy(self, lab: Lab) -> Iterator[Line]:
        host, measure = hosts.empty_host(lab), "CPU, 20 of 100 QEMUs busy, %"
        pids = hosts.add_idle_guests(lab, host, 8) + hosts.add_busy_guests(lab, host, 2, False)
        (few,) = self._costs(lab, host, pids)
        pids += hosts.add_idle_guests(lab, host, 72, first=8)
        pids += hosts.add_busy_guests(lab, host, 18, flood=False, first=2)
        (early,) = self._costs(lab, host, pids)
        peers = baseline.COMMIT, "btop", "htop"
        ours, old, btop, htop = self._costs(lab, host, pids, *peers, after_s=SETTLED_S)
        yield Line(measure, ours.cpu_pct, baseline.COMMIT, old.cpu_pct, 0.6)
        yield Line(measure, ours.cpu_pct, "htop", htop.cpu_pct, 1)
        yield Line(f"The same from {WARM_UP_S} s on, %", early.cpu_pct, "htop", htop.cpu_pct)
        yield Line(measure, ours.cpu_pct, "with 2 of 10", few.cpu_pct, 10)
        yield Line("Output on that host, B/s", ours.bytes_per_s, "btop", btop.bytes_per_s, 1)

    def idle(self, lab: Lab) -> Iterator[Line]:
        pids = hosts.add_idle_guests(lab, host := hosts.empty_host(lab), 100)
        ours, old, htop, glances = self._costs(lab, host, pids, baseline.COMMIT, "htop", "glances")
        yield Line("CPU, 100 idle QEMUs, %", ours.cpu_pct, "htop", htop.cpu_pct, 0.5)
        yield Line("CPU, 100 idle QEMUs, %", ours.cpu_pct, baseline.COMMIT, old.cpu_pct)
        yield Line("The QEMUs' CPU meanwhile, %", ours.guests_pct, "htop", htop.guests_pct)
        yield Line("First paint, 100, s", ours.first_paint_s, "glances", glances.first_paint_s, 1.5)

    def thousand(self, lab: Lab) -> Iterator[Line]:
        pids = hosts.add_light_vms(lab, host := hosts.empty_host(lab), 100)
        (few,) = self._costs(lab, host, pids)
        pids += hosts.add_light_vms(lab, host, 900, first=100)
        ours, old, htop, glances = self._costs(lab, host, pids, baseline.COMMIT, "htop", "glances")
        yield Line("CPU, 1,000 light VMs, %", ours.cpu_pct, "htop", htop.cpu_pct, 0.3)
        yield Line("CPU, 1,000 light VMs, %", ours.cpu_pct, baseline.COMMIT, old.cpu_pct)
        yield Line("CPU, 1,000 light VMs, %", ours.cpu_pct, "with 100", few.cpu_pct, 10)
        paint_s = ours.first_paint_s
        yield Line("First paint, 1,000, s", paint_s, "glances", glances.first_paint_s, 1.5)
        p99_ms = statistics.median(_key_p99_ms(lab, host) for _ in range(self._runs))
        yield Line("Key to repaint, 1,000, p99 ms", p99_ms, "the target", 50, 1)
        yield Line("Memory, 1,000 after 30 s, MiB", ours.rss_mib, "with 100", few.rss_mib, 10)
        full_mib = _mib_with_full_history(lab, host)
        yield Line(
            "Memory, 1,000 with a full history, MiB", full_mib, "glances", glances.rss_mib, 2.5
        )

    def _with_more(
        self, lab: Lab, count: int, what: str, add: Callable[[Host, range], None]
    ) -> Iterator[Line]:
        hosts.add_light_vms(lab, host := hosts.empty_host(lab), 1)
        (plain,) = self._costs(lab, host, ())
        add(host, range(count // 10))
        (few,) = self._costs(lab, host, ())
        add(host, range(count // 10, count))
        ours, old = self._costs(lab, host, (), baseline.COMMIT)
        measure = f"CPU, {count:,} {what}, %"
        yield Line(measure, ours.cpu_pct, "without them", plain.cpu_pct, 3)
        yield Line(measure, ours.cpu_pct, f"with {count // 10}", few.cpu_pct, 10)
        yield Line(measure, ours.cpu_pct, baseline.COMMIT, old.cpu_pct)

    def links(self, lab: Lab) -> Iterator[Line]:
        return self._with_more(lab, 2000, "links", hosts.add_links)

    def disks(self, lab: Lab) -> Iterator[Line]:
        def add(_: Host, numbers: range) -> None:
            hosts.add_block_devices(lab, len(numbers))

        return self._with_more(lab, 500, "more block devices", add)

    def fdb(self, lab: Lab) -> Iterator[Line]:
        hosts.add_light_vms(lab, host := hosts.empty_host(lab), 1)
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
