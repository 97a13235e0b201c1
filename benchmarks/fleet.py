"""Measures the viewer's CPU, memory and key latency with many hosts, each behind its own sshd.

Two cores cannot run 5,000 VMs, so each host's agent is a script that replays, at one sample a
second, a real agent's stream from a host with 100 real guests, 20 of them busy.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from benchmarks import hosts
from benchmarks.meter import cpu_seconds, running
from tests.support.core import VMTOP, Lab, run
from tests.support.ssh import Ssh
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.sample.wire import protocol

SAMPLES, WARM_UP_S, MEASURED_S = 60, 15, 20
KEYS = (("G", "-5000 of 5,000"), ("g", r" 1-\d+ of 5,000"))


def _split_stream(lab: Lab, recording: Path) -> Path:
    (parts := lab.path("-stream")).mkdir()
    before = None
    for number, entry in enumerate(Reader(FileRecording(str(recording))).read()):
        greeting = b"" if before else protocol.GREETING
        (parts / f"{number:03}").write_bytes(greeting + protocol.encode(before, entry.tree))
        before = entry.tree
    return parts


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with Lab() as lab:
        with Lab() as guests:
            host = hosts.empty_host(guests)
            hosts.add_idle_guests(guests, host, 80)
            hosts.add_busy_guests(guests, host, 20, flood=False)
            run(*host.prefix, *VMTOP, "record", recording := lab.path(".vmtop"), "-n", SAMPLES)
        ssh, parts = Ssh(lab), _split_stream(lab, recording)
        names = [f"hv-{number}" for number in range(50)]
        for name in names:
            ssh.add(name, agent=f'for part in {parts}/*; do cat "$part" || exit; sleep 1; done')
        command = ("env", f"PATH={ssh.env['PATH']}", *VMTOP, *(f"--host={name}" for name in names))
        with running(command, lab.directory) as viewer:
            viewer.drain(WARM_UP_S)
            own = viewer.tree()[0]
            clients = [each.pid for each in own.children()]
            before_s, began_s = (cpu_seconds([own.pid]), cpu_seconds(clients)), time.monotonic()
            viewer.drain(MEASURED_S)
            seconds = time.monotonic() - began_s
            own_pct = 100 * (cpu_seconds([own.pid]) - before_s[0]) / seconds
            ssh_pct = 100 * (cpu_seconds(clients) - before_s[1]) / seconds
            viewer.press("\t")
            times_ms = viewer.time_keys(KEYS * 25)
            rss_mib = own.memory_info().rss / 2**20
    print(
        "| Hosts | VMs | CPU, % | The ssh clients', % | RSS, MiB | Key to repaint, p50 ms | Most |"
    )
    print("|---" * 7 + "|")
    costs = f"{own_pct:.0f} | {ssh_pct:.1f} | {rss_mib:.0f}"
    print(f"| 50 | 5,000 | {costs} | {statistics.median(times_ms):.0f} | {times_ms[-1]:.0f} |")
    return 0 if own_pct < 100 else 1


if __name__ == "__main__":
    sys.exit(main())
