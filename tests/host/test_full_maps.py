"""BPF maps that really overflow, on this machine's kernel."""

import contextlib
import fcntl
import os
import re
import sys
from pathlib import Path

import psutil

from tests.support import devices
from tests.support.core import run, wait_for
from tests.support.needs import need
from tests.support.watch import Tracer
from vmtop.collectors.tracing.bpf import block, kernel

# Each process that reads takes three entries of the map of tallies.
_READERS = """
import mmap, os, sys
fd, page = os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
for _ in range(6000 + 200 * os.cpu_count()):
    if not os.fork():
        os.readv(fd, [page])
        os._exit(0)
    os.wait()
"""


def test_a_full_map_is_reported_and_its_figures_come_from_ftrace_until_it_has_room(lab):
    need("bcc")
    slow, fast = devices.slow_device(lab, latency_ms=100), devices.slow_device(lab, latency_ms=0)
    devices.start_fio(lab, slow)
    watch = Tracer("bpf", ()).watch(lab, "--trace-budget", "100")
    (agent,) = psutil.Process(watch.process.pid).children()
    agent.suspend()  # As on a host that gives it no CPU.
    try:
        run(sys.executable, "-S", "-c", _READERS, fast.path)
    finally:
        agent.resume()

    frame = watch.until(lambda frame: frame.source("bpf")["status"] == "partial")
    assert "no block probes: the map of tallies was full at" in frame.source("bpf")["detail"]
    assert not frame["disk_users"]
    watch.until(lambda frame: frame.row("latencies", name=slow.name, source="ftrace")["p50_ms"])
    watch.until(lambda frame: frame.row("latencies", name=slow.name, source="bpf")["p50_ms"])
    assert watch.next().source("bpf")["status"] == "ok"


_LOOP_ADD, _LOOP_REMOVE = 0x4C80, 0x4C81
_MAP_BY_ID = 14


def patterns_of(agent):
    """The entries and the capacity of the map of patterns, which alone has values of its size."""
    size = 8 * (7 + block.SPOTS)
    for path in Path(f"/proc/{agent.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            info = dict(re.findall(r"(\w+):\s+(\d+)", path.read_text()))
            if info.get("value_size") == str(size):
                fd = kernel._bpf(_MAP_BY_ID, kernel._attributes("=III", int(info["map_id"]), 0, 0))
                entries = len(list(kernel.Map(fd, "I", f"{size}x", None).items()))
                os.close(fd)
                return entries, int(info["max_entries"])
    return 0, 0


@contextlib.contextmanager
def new_loop_devices(lab, count):
    (file := lab.path(".img")).write_bytes(bytes(4096))
    with open("/dev/loop-control", "rb") as control, contextlib.ExitStack() as added:
        for number in range(5000, 5000 + count):
            fcntl.ioctl(control, _LOOP_ADD, number)
            added.callback(fcntl.ioctl, control, _LOOP_REMOVE, number)
            run("losetup", f"/dev/loop{number}", file)
            added.callback(run, "losetup", "--detach", f"/dev/loop{number}")
        yield [f"/dev/loop{number}" for number in range(5000, 5000 + count)]


def read_each(paths):
    for path in paths:
        with open(path, "rb") as device:
            os.posix_fadvise(device.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            device.read(512)


def test_maps_grow_with_the_host_and_forget_devices_that_have_gone(lab):
    need("bcc", "losetup")
    watch = Tracer("bpf", ()).watch(lab, interval_s=1)
    (agent,) = psutil.Process(watch.process.pid).children()
    capacity = patterns_of(agent)[1]
    with new_loop_devices(lab, capacity + 1) as paths:
        read_each(paths)
        full = f"no block probes: the map of patterns was full at {capacity} entries"
        watch.until(lambda frame: full in frame.source("bpf")["detail"])
        wait_for(lambda: patterns_of(agent)[1] > 2 * capacity, "larger maps")
        wait_for(lambda: read_each(paths) or patterns_of(agent)[0] > capacity, "every device")
        watch.until(lambda frame: frame.source("bpf")["status"] == "ok")
    wait_for(lambda: patterns_of(agent)[0] < capacity / 2, "their entries to be removed")
