"""How much the BPF maps must hold on this host.

Maps are preallocated in locked memory, because before Linux 6.1 a tracing program cannot allocate
safely. So they are sized for twice what the host has, or for what its CPUs could run.
"""

import asyncio
import time
from typing import NamedTuple

from vmtop.collectors.base import in_thread
from vmtop.collectors.system.hostfs import HostFs, cpu_list, list_dir, read_text
from vmtop.collectors.tracing.totals.runq import watched_threads
from vmtop.collectors.vms.guest import Guests

DISCOVERY_S = 5.0
DEFAULT_DEPTH = 256


class Room(NamedTuple):
    cpus: int  # Possible ones, for each of which the kernel reserves entries.
    vms: int
    threads: int  # vCPUs, iothreads and main loops.
    devices: int  # Those that take requests, which excludes md and most of dm.
    requests: int  # In flight at once.


def cpus(which: str) -> list[int]:
    return cpu_list(read_text(f"/sys/devices/system/cpu/{which}") or "0")


def queue_depths(fs: HostFs) -> list[int]:
    """For each device that takes requests, how many its hardware queues hold together."""
    depths = []
    for name in list_dir(f"{fs.sys}/block"):
        if queues := list_dir(f"{fs.sys}/block/{name}/mq"):
            depth = read_text(f"{fs.sys}/block/{name}/queue/nr_requests") or ""
            depths.append(len(queues) * (int(depth) if depth.isdecimal() else DEFAULT_DEPTH))
    return depths


def room_for(*, online: int, possible: int, vms: int, threads: int, depths: list[int]) -> Room:
    # The queues of a few NVMe drives hold millions of requests, far more than the CPUs submit.
    requests = min(2 * sum(depths), max(16384, 256 * online))
    return Room(
        possible,
        vms=max(2 * vms, 2 * online, 64),
        threads=max(2 * threads, 16 * online, 512),
        devices=max(2 * len(depths), 128),
        requests=max(requests, 4096),
    )


async def wait_for_discovery(guests: Guests) -> None:
    deadline_s = time.monotonic() + DISCOVERY_S
    while not guests.complete and time.monotonic() < deadline_s:  # noqa: ASYNC110
        await asyncio.sleep(0.1)


async def measure_room(fs: HostFs, guests: Guests) -> Room:
    await wait_for_discovery(guests)
    configured = sum(1 + (guest.vm.vcpus or 1) for guest in guests.all)
    threads = max(configured, len(watched_threads(guests)))
    return await in_thread(
        lambda: room_for(
            online=len(cpus("online")),
            possible=len(cpus("possible")),
            vms=len(guests.all),
            threads=threads,
            depths=queue_depths(fs),
        )
    )
