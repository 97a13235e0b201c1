"""`Lab`, a temporary directory with processes that are stopped on exit, and process helpers."""

import contextlib
import ctypes
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TIMEOUT_S = 60
VMTOP = (sys.executable, "-m", "vmtop")


def wait_for(condition, what, timeout_s=TIMEOUT_S):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{' '.join(map(str, command))}: {done.stdout}{done.stderr}"
    return done.stdout


def vmtop(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*VMTOP, *map(str, arguments)], text=True, timeout=TIMEOUT_S, **options)


def _die_with_parent():
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)


class Lab(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        # The path must be short enough for Unix sockets, and on a disk for O_DIRECT.
        self.directory = Path(tempfile.mkdtemp(prefix="vmtop-lab-", dir="/var/tmp"))
        self.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self._files = 0

    def path(self, suffix):
        self._files += 1
        return self.directory / f"{self._files}{suffix}"

    def spawn(self, *command, **options):
        options = {"stdin": subprocess.DEVNULL, "cwd": self.directory} | options
        arguments = [each if isinstance(each, bytes) else str(each) for each in command]
        process = subprocess.Popen(arguments, preexec_fn=_die_with_parent, **options)
        self.callback(end, process)
        return process


def end(process):
    with process:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


class Namespace:
    """New namespaces that last until the lab closes. `prefix` runs a command inside them."""

    def __init__(self, lab, *kinds):
        flags = [f"--{kind}" for kind in kinds]
        forking = ("--fork", "--mount-proc", "--kill-child") if "pid" in kinds else ()
        holder = lab.spawn("unshare", *flags, *forking, "sleep", "infinity")
        lab.callback(holder.kill)
        self.pid = (
            wait_for(psutil.Process(holder.pid).children, "init")[0].pid if forking else holder.pid
        )
        comm = Path(f"/proc/{self.pid}/comm")
        wait_for(lambda: comm.read_text() == "sleep\n", "the namespace")
        self.prefix = ("nsenter", f"--target={self.pid}", *flags)

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)
