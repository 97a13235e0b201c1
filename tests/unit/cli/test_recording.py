"""The commands that make and read recordings, as processes."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.core import VMTOP, vmtop, wait_for
from tests.support.samples import incident, record
from tests.support.terminal import Terminal
from vmtop.cli.parser import parse_arguments
from vmtop.errors import VmtopError
from vmtop.playback.live import FrameBuilder
from vmtop.recording import write_queue
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.recording.recorder import Recorder
from vmtop.recording.rotation import Keep, Rotation
from vmtop.recording.writer_process import Target
from vmtop.sample.wire.tree import Flattener


def seqs(path):
    try:
        return [entry.sample.seq for entry in Reader(FileRecording(str(path))).read()]
    except VmtopError:
        return []


@pytest.fixture
def quick(host):
    host.qemu(
        10, "db", "-object", "secret,id=key,data=hunter2", "-drive", "file=rbd:pool/a:key=hunter2"
    )
    return "--root", host.root, "-d", "0.1"


def test_a_recording_is_private_holds_no_secret_and_has_as_many_frames_as_asked(tmp_path, quick):
    path = tmp_path / "a.vmtop"
    assert vmtop("record", path, "-n", "3", *quick).returncode == 0
    assert path.stat().st_mode & 0o777 == 0o600
    trees = repr([entry.tree for entry in Reader(FileRecording(str(path))).read()])
    assert "rbd:pool/a" in trees
    assert "hunter2" not in trees
    assert len(vmtop("dump", "--from", path, "--format", "json").stdout.splitlines()) == 3


@pytest.mark.parametrize(
    "command", ["record OUT -n 1 --root ROOT", "cut IN -o OUT", "cast IN -o OUT"]
)
def test_nothing_is_overwritten_without_force(tmp_path, host, command):
    source, target = tmp_path / "in", tmp_path / "out.cast"
    record(source, incident(range(1, 4)))
    target.write_text("precious")
    words = [
        {"IN": source, "OUT": target, "ROOT": host.root}.get(word, word) for word in command.split()
    ]
    done = vmtop(*words)
    assert done.stderr == f"vmtop: {target} exists; name another file, or add --force\n"
    assert (done.returncode, target.read_text()) == (1, "precious")
    assert vmtop(*words, "--force").returncode == 0
    assert (target.stat().st_mode & 0o777, target.stat().st_size > 100) == (0o600, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("replay /etc/passwd", "/etc/passwd is not a vmtop recording"),
        ("dump --from /nowhere", "cannot read /nowhere: No such file or directory"),
        ("cut /dev/zero -o x", "/dev/zero is not a regular file; save the recording to one first"),
        ("record /nowhere/a", "cannot write /nowhere/a: No such file or directory"),
        ("record /dev/full", "cannot write /dev/full: No space left on device"),
    ],
)
def test_a_bad_file_is_one_line(host, line, words):
    done = vmtop(*line.split(), *(("--root", host.root) if line.startswith("record") else ()))
    assert (done.returncode, done.stderr) == (1, f"vmtop: {words}\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dump --begin -5m", "need --from"),
        ("dump --from a --end never", '"never" is not a time'),
        ("cast a -o b.gif", "neither .cast nor .svg"),
        ("cast a -o b.cast --size 80", "is not COLUMNSxROWS"),
        ("record a --rotate 5", "--rotate needs a unit"),
        ("record a --keep 1X", "is not a size or a time"),
        ("record a --rotate 1h --keep 90m", "at least twice"),
    ],
)
def test_usage_errors(line, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(line.split())
    assert words in capsys.readouterr().err


def test_a_small_m_is_minutes_and_a_capital_one_is_size():
    parsed = parse_arguments(["record", "a", "--rotate", "5m,5M", "--keep", "1.5gb", "--keep", "9"])
    assert dict(parsed.rotate) == {"age_s": 300, "size_bytes": 5 << 20}
    assert dict(parsed.keep) == {"size_bytes": 3 << 29, "files": 9}


@pytest.mark.parametrize("seed", range(3))
def test_after_kill_9_all_but_the_last_sample_opens(lab, tmp_path, quick, seed):
    path, rng = tmp_path / "a.vmtop", random.Random(seed)
    arguments = "--record", path, *quick
    process = lab.spawn(*VMTOP, *arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    printed, wanted = 0, rng.randint(2, 12)
    while printed < wanted:
        printed += process.stdout.readline().startswith(b"hv-9")
    wait_for(lambda: len(seqs(path)) >= wanted, "the writer to have started")
    time.sleep(rng.uniform(0, 0.1))  # Not a wait: it picks the moment.
    for each in [*psutil.Process(process.pid).children(), process]:
        each.kill()
    printed += process.stdout.read().count(b"hv-9  ")
    assert seqs(path)[:printed] == list(range(1, printed + 1))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_being_stopped_is_a_clean_end(lab, tmp_path, quick, number):
    path = tmp_path / "a.vmtop"
    process = lab.spawn(*VMTOP, "record", path, *quick, stderr=subprocess.PIPE)
    wait_for(lambda: len(seqs(path)) > 2, "samples")
    children = psutil.Process(process.pid).children()
    process.send_signal(number)
    assert (process.wait(60), process.stderr.read()) == (0, b"")
    assert not [child for child in children if child.is_running()]


@pytest.mark.parametrize("budget", ["--keep 12k", "--rotate 0.3s --keep 3", "--keep 2s"])
def test_a_flight_recorder_stays_inside_its_budget(lab, tmp_path, quick, budget):
    directory = tmp_path / "flight"
    directory.mkdir()
    (directory / "incident.vmtop").write_bytes(b"")
    assert vmtop("record", directory, "-n", "45", *budget.split(), *quick).returncode == 0
    files, kept = list(directory.glob("flight-*")), seqs(directory)
    assert kept == list(range(kept[0], 47))
    assert kept[0] > 1
    assert len(files) > 1
    assert (directory / "incident.vmtop").exists()
    samples = [entry.sample for entry in Reader(FileRecording(str(directory))).read()]
    assert {
        "12k": sum(file.stat().st_size for file in files) <= 12 << 10,
        "3": len(files) == 3,
        "2s": samples[-1].wall_ns - samples[0].wall_ns < 3e9,
    }[budget.split()[-1]]


def test_a_flight_recorder_counts_the_files_of_its_last_run_and_shares_with_no_other(tmp_path):
    old = tmp_path / "flight-20200101T000000.000Z.vmtop"
    old.write_bytes(b"x")
    os.close(Rotation(str(tmp_path), Keep(age_s=3600)).new_file())
    assert not old.exists()
    with pytest.raises(VmtopError, match="another vmtop already records"):
        Rotation(str(tmp_path), Keep())


def test_what_a_hung_disk_costs_is_a_gap_and_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(write_queue, "MAX_WAITING_BYTES", 3000)
    os.mkfifo(tmp_path / "pipe")
    recorder = Recorder(Target(str(tmp_path / "pipe")))
    builder = FrameBuilder(lambda _: None, (), recorder)
    trees = list(map(Flattener(), incident(range(1, 40))))
    for tree in trees[:-2]:
        builder.take(tree)
    with (
        open(tmp_path / "copy", "wb") as copy,
        subprocess.Popen(["cat", tmp_path / "pipe"], stdout=copy),
    ):
        wait_for(lambda: not recorder.write_queue._waiting, "the backlog to be written")
        for tree in trees[-2:]:
            builder.take(tree)
        recorder.write_queue.finish()
    kept = seqs(tmp_path / "copy")
    assert kept == [*range(1, len(kept) - 1), 38, 39]
    assert 2 < len(kept) < 37


_AS_ON_A_MAC = """
import os, select, sys
sys.modules.update(dict.fromkeys(["vmtop.collectors", "pyroute2", "psutil"]))
del os.memfd_create, os.fdatasync, os.pidfd_open, select.poll
import vmtop.cli.recordings, vmtop.cli.screen
sys.platform = "darwin"
from vmtop.cli.main import main
sys.exit(main())
"""


def test_the_demo_is_labelled_and_plays_with_nothing_of_linux(lab):
    terminal = Terminal(lab, sys.executable, "-c", _AS_ON_A_MAC, "demo", "--speed", "16")
    assert "not of this machine" in terminal.until("not of this machine")
    terminal.until(lambda text: re.search("(?s)DEMO RECORDING at its end.*db-1", text))
    terminal.type("q")
    assert terminal.wait() == 0


def test_without_a_terminal_the_demo_dumps():
    done = vmtop("demo")
    assert (done.returncode, "db-1" in done.stdout, "recording" in done.stderr) == (0, True, True)


def test_damage_is_reported_and_the_rest_is_printed(tmp_path):
    path = tmp_path / "a.vmtop"
    record(path, incident(range(1, 70)))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    done = vmtop("dump", "vms", "--from", path, "--format", "json")
    assert json.loads(done.stdout.splitlines()[-1])["time"].startswith("2027-01-15T08:01:09")
    assert re.fullmatch(r"vmtop: lost: \d+ bytes of a.vmtop are damaged, after .*\n", done.stderr)
