"""Reading in parts on several processes, and without what is skipped, changes no result."""

import os
import random
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import saved_hosts
from tests.support.core import wait_for
from tests.support.samples import incident, received, record, stream_of, troubled_run
from vmtop.cli.main import main
from vmtop.playback import fold
from vmtop.playback.process_ring import process_ring
from vmtop.playback.replay import Excerpt
from vmtop.sample.wire.tree import Flattener

INCIDENTS = saved_hosts.FIXTURES.with_name("incidents")
COMMANDS = (
    "check --format json --from {file}",
    "check -n 17 --from {file}",
    "dump --format json --from {file}",
    "dump vms findings events layers cpu_holders --format csv --begin +4s --from {file}",
    "diff --format json {file}",
    "report {file} --force -o {out}",
)
# vmtop with parts of 5 samples, whose worker processes never finish their second.
_STUCK = """
import os, sys, threading
from vmtop.cli import main
from vmtop.playback import fold

def blind_spots(frame, first=os.getpid(), real=fold.blind_spots):
    if os.getpid() != first and frame.sample.seq > 15:
        open(f"stuck-{os.getpid()}", "w").close()
        while not os.path.exists("go"):
            threading.Event().wait(0.01)
    return real(frame)

fold.blind_spots, fold.LEAST_SAMPLES, fold.SMALLEST_PART, fold.LARGEST_PART = blind_spots, 0, 5, 5
sys.exit(main.main())
"""


@pytest.fixture
def both_ways(monkeypatch, capfd, tmp_path):
    """The results of each command from three processes, and from one that decodes everything."""
    for name, value in {"LEAST_SAMPLES": 0, "LEAST_INTERVALS": 0, "SMALLEST_PART": 2}.items():
        monkeypatch.setattr(fold, name, value)
    monkeypatch.setattr(fold, "LARGEST_PART", 7)
    (out := tmp_path / "out.html").touch()

    def results(file, jobs):
        for command in COMMANDS:
            out.write_text("")
            status = main([*command.format(file=file, out=out).split(), "--jobs", jobs])
            yield command, status, *capfd.readouterr(), out.read_text()

    def both_ways(file):
        in_parts = list(results(file, "3"))
        monkeypatch.setattr(Excerpt, "skip", lambda *_: None)
        return in_parts, list(results(file, "1"))

    return both_ways


@pytest.mark.parametrize("name", ["a-vm-saturates-a-store.started", "a-guest-computes.running"])
def test_real_incidents(both_ways, name):
    in_parts, whole = both_ways(INCIDENTS / f"{name}.vmtop")
    assert in_parts == whole
    assert all(printed or written for _, _, printed, _, written in whole)


@pytest.mark.parametrize("seed", range(3))
def test_gaps_reboots_and_damage(both_ways, tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.vmtop"
    record(path, received(stream_of(list(map(Flattener(), troubled_run(rng, 130))))))
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data) // 3, len(data) // 2)] ^= 0xFF
    path.write_bytes(data[:-5])
    in_parts, whole = both_ways(path)
    assert in_parts == whole
    assert whole[2][3].count("vmtop: lost: ") == 2


def test_large_values_do_not_deadlock_the_ring():
    def work(neighbours):
        neighbours.send(bytes(4 << 20))
        neighbours.send(len(neighbours.receive()))

    with process_ring(2, work) as neighbours:
        neighbours.send(bytes(5 << 20))
        assert (len(neighbours.receive()), neighbours.receive()) == (4 << 20, 5 << 20)


@pytest.fixture
def stuck(lab, tmp_path):
    record(tmp_path / "a.vmtop", incident(range(1, 60)))
    command = sys.executable, "-c", _STUCK, "report", "a.vmtop", "-o", "out.md", "-j", "2"
    process = lab.spawn(*command, cwd=tmp_path, stderr=subprocess.PIPE, process_group=0)
    wait_for(lambda: any(tmp_path.glob("stuck-*")), "the worker")
    (worker,) = psutil.Process(process.pid).children()
    return process, worker


def test_ctrl_c_ends_every_process_quietly(stuck, tmp_path):
    process, worker = stuck
    os.killpg(process.pid, signal.SIGINT)
    assert (process.stderr.read(), process.wait(), worker.is_running()) == (b"", 130, False)
    assert not any(tmp_path.glob("*out.md*"))


def test_a_killed_worker_is_an_error(stuck, tmp_path):
    process, worker = stuck
    worker.kill()
    assert b"has ended early" in process.stderr.read()
    assert (process.wait(), any(tmp_path.glob("*out.md*"))) == (1, False)


def test_a_worker_does_not_outlive_a_killed_vmtop(stuck, tmp_path):
    process, _ = stuck
    process.kill()
    (tmp_path / "go").touch()
    assert process.stderr.read() == b""  # It ends when the worker has closed it too.
