"""An output file is complete or absent, however the command ends."""

import contextlib
import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.support.core import VMTOP, vmtop
from tests.support.samples import incident, record
from vmtop.cli.main import main
from vmtop.errors import VmtopError
from vmtop.recording.newfile import whole_file
from vmtop.recording.write_queue import WriteQueue
from vmtop.recording.writer_process import Target

# The signal comes while the 40th sample is being read, when a part of the output is written.
_INTERRUPTED = """
import os, sys
from vmtop.cli.main import main
from vmtop.model.frame import Model
number, unnamed, advance = int(sys.argv[1]), sys.argv[2] == "True", Model.advance
def interrupting(model, sample):
    if sample.seq == 40:
        os.kill(os.getpid(), number)
    return advance(model, sample)
Model.advance = interrupting
if not unnamed:
    del os.O_TMPFILE
sys.exit(main(sys.argv[3:]))
"""
OUTPUTS = {"cut": "out.vmtop", "cast": "out.cast", "report": "out.html"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    record(path := tmp_path_factory.mktemp("source") / "a.vmtop", incident(range(1, 43)))
    return path


def interrupt(number, *words, unnamed=True, before=()):
    command = *before, sys.executable, "-c", _INTERRUPTED, int(number), unnamed, *words
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command", "number", "unnamed"),
    [
        *((command, signal.SIGHUP, True) for command in OUTPUTS),
        ("cut", signal.SIGKILL, True),
        ("cut", signal.SIGHUP, False),
        ("cut", signal.SIGINT, False),
    ],
)
def test_a_signal_leaves_no_file(tmp_path, source, command, number, unnamed):
    done = interrupt(number, command, source, "-o", tmp_path / OUTPUTS[command], unnamed=unnamed)
    assert (done.returncode in (-number, 128 + number), done.stderr) == (True, "")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_the_old_file(tmp_path, source, number):
    (path := tmp_path / "out").write_text("precious")
    assert interrupt(number, "cut", source, "-o", path, "--force").returncode != 0
    assert (os.listdir(tmp_path), path.read_text()) == (["out"], "precious")


def test_nohup_still_works_where_files_need_a_name(tmp_path, source):
    words = "cut", source, "-o", tmp_path / "out"
    assert interrupt(signal.SIGHUP, *words, unnamed=False, before=["nohup"]).returncode == 0
    assert os.listdir(tmp_path) == ["out"]


@contextlib.contextmanager
def small_files():
    """Writes fail beyond 1000 bytes, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_write_leaves_the_old_file(tmp_path, source, capsys):
    (path := tmp_path / "out.html").write_text("precious")
    with small_files():
        assert main(["report", str(source), "-o", str(path), "--force"]) == 1
    assert capsys.readouterr().err == f"vmtop: cannot write {path}: File too large\n"
    assert (os.listdir(tmp_path), path.read_text()) == (["out.html"], "precious")


def test_a_screenshot_that_does_not_fit_is_not_left(tmp_path):
    with small_files():
        write_queue = WriteQueue(Target(str(tmp_path / "a.svg"), whole=True))
        write_queue.offer(bytes(5000))
        with pytest.raises(VmtopError, match="File too large"):
            write_queue.finish()
    assert os.listdir(tmp_path) == []


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(VmtopError, match="exists"), whole_file(str(tmp_path / "a"), force=False):
        (tmp_path / "a").write_text("precious")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_stdout_is_written_to_as_a_pipe_or_as_a_file(tmp_path, source):
    assert main(["cut", str(source), "-o", str(tmp_path / "a")]) == 0
    piped = subprocess.run([*VMTOP, "cut", source, "-o", "/dev/stdout"], capture_output=True)
    assert piped.stdout == (tmp_path / "a").read_bytes()
    with open(tmp_path / "b", "w") as file:
        assert vmtop("report", source, "-o", "-", stdout=file).returncode == 0
    assert (tmp_path / "b").read_text().startswith("# vmtop report")
