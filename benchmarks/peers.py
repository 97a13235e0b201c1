"""vmtop and htop, each at 1 s and 160x48, beside idle KVM guests with a disk, a tap and QMP."""

import argparse
import statistics
import sys
import time
from dataclasses import astuple

from benchmarks.meter import Cost, cpu_seconds, measure
from tests.lab import guests, overlay
from tests.lab.core import Lab


def start_guests(lab: Lab, count: int) -> tuple[overlay.Host, list[guests.Guest]]:
    host = overlay.start_overlay(lab).near
    # Else the host's side of each tap floods the others with IPv6 for the first minutes.
    host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
    rom, started = guests.rom(lab, "idle"), []
    for number in range(count):
        image = lab.path(".img")
        image.write_bytes(bytes(4096))
        arguments = ("-bios", rom, "-drive", f"file={image},format=raw,if=virtio")
        nic = host.plug(f"tap{number}", f"52:54:00:00:{number >> 8:02x}:{number & 255:02x}")
        name = f"guest-{number}"
        started.append(guests.start_guest(lab, name, *arguments, *nic, prefix=host.prefix))
    return host, started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guests", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=45, help="for each run")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    programs = {
        "vmtop": ((sys.executable, "-m", "vmtop", "-d", "1"), "guest-"),
        "htop": (("htop", "-d", "10"), "Command"),
    }
    costs: dict[str, list[Cost]] = {name: [] for name in programs}
    induced: dict[str, list[float]] = {name: [] for name in programs}
    with Lab() as lab:
        host, started = start_guests(lab, arguments.guests)
        pids = [guest.pid for guest in started]
        for _ in range(arguments.runs):
            for name, (command, marker) in programs.items():
                before_s, began_s = cpu_seconds(pids), time.monotonic()
                command = (*host.prefix, *command)
                costs[name].append(
                    measure(command, marker, str(lab.directory), 10, arguments.seconds)
                )
                induced[name].append(
                    100 * (cpu_seconds(pids) - before_s) / (time.monotonic() - began_s)
                )
    print(f"{arguments.guests} idle guests; the median of {arguments.runs} runs\n")
    print("| | First paint, s | CPU, % of a core | RSS, MiB | Output, B/s | The guests' CPU, % |")
    print("|---|---|---|---|---|---|")
    medians = {}
    for name, runs in costs.items():
        cost = medians[name] = Cost(*map(statistics.median, zip(*map(astuple, runs), strict=True)))
        figures = f"{cost.first_paint_s:.2f} | {cost.cpu_pct:.2f} | {cost.rss_mib:.0f}"
        guests_pct = statistics.median(induced[name])
        print(f"| {name} | {figures} | {cost.bytes_per_s:.0f} | {guests_pct:.2f} |")
    ratio = medians["vmtop"].cpu_pct / medians["htop"].cpu_pct
    print(f"\nvmtop takes {ratio:.2f} of htop's CPU.")
    return 0 if ratio <= 1 and medians["vmtop"].first_paint_s <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
