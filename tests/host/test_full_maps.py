"""A BPF map that really overflows, on this machine's kernel."""

import sys

import psutil

from tests.support import devices
from tests.support.core import run
from tests.support.needs import need
from tests.support.watch import Tracer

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
