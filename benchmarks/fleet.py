"""Measures the viewer's CPU, memory and key latency with many hosts, each behind its own sshd.

Two cores cannot run 5,000 VMs, so each host's agent is a script that replays, at one sample a
second, the stream of that version's agent on a host with 100 real guests, 20 of them busy.
"""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import baseline, samples
from benchmarks.meter import cpu_seconds, running
from benchmarks.results import Line
from tests.support.core import VMTOP, Lab
from tests.support.ssh import Ssh
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Tree

HOSTS, SAMPLES, WARM_UP_S, MEASURED_S = 50, 90, 15, 20


class _Cost(NamedTuple):
    cpu_pct: float
    rss_mib: float
    key_ms: float


def _split_stream(lab: Lab, trees: list[Tree]) -> Path:
    (parts := lab.path("-stream")).mkdir()
    before = None
    for number, tree in enumerate(itertools.islice(samples.continued(trees), SAMPLES)):
        greeting = b"" if before else protocol.GREETING
        (parts / f"{number:03}").write_bytes(greeting + protocol.encode(before, tree))
        before = tree
    return parts


def _measure(vmtop: Sequence[str], trees: list[Tree], hosts: int) -> _Cost:
    with Lab() as lab:
        ssh, parts = Ssh(lab), _split_stream(lab, trees)
        names = [f"hv-{number}" for number in range(hosts)]
        for name in names:
            ssh.add(name, agent=f'for part in {parts}/*; do cat "$part" || exit; sleep 1; done')
        command = ("env", f"PATH={ssh.env['PATH']}", *vmtop, *(f"--host={name}" for name in names))
        with running(command, lab.directory) as viewer:
            viewer.drain(WARM_UP_S)
            own = viewer.tree()[0]
            before_s, began_s = cpu_seconds([own.pid]), time.monotonic()
            viewer.drain(MEASURED_S)
            cpu_pct = 100 * (cpu_seconds([own.pid]) - before_s) / (time.monotonic() - began_s)
            viewer.press("\t")
            vms = 100 * hosts
            keys = ("G", f"-{vms} of {vms:,}"), ("g", rf" 1-\d+ of {vms:,}")
            key_ms = statistics.median(viewer.time_keys(keys * 10))
            return _Cost(cpu_pct, own.memory_info().rss / 2**20, key_ms)


def fleet(files: Lab) -> Iterator[Line]:
    trees, old = samples.of_busy_host(files), baseline.COMMIT
    ours, few = (_measure(VMTOP, trees["vmtop"], hosts) for hosts in (HOSTS, HOSTS // 10))
    theirs = _measure(baseline.vmtop(), trees[old], HOSTS)
    yield Line(f"CPU, a fleet of {HOSTS} hosts, %", ours.cpu_pct, old, theirs.cpu_pct, 0.5)
    yield Line(f"CPU, a fleet of {HOSTS} hosts, %", ours.cpu_pct, "with 5", few.cpu_pct, 10)
    yield Line("Memory, that fleet, MiB", ours.rss_mib, old, theirs.rss_mib)
    yield Line("Key to repaint, that fleet, p50 ms", ours.key_ms, old, theirs.key_ms)
