"""Finds the Python that has the distribution's bcc, and runs a job in it. Every call blocks."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from vmtop.collectors.base import Unavailable
from vmtop.collectors.tracing.bpf.child import NO_BCC
from vmtop.sample.core import ERROR, MISSING
from vmtop.scratch import scratch_file

INSTALL = "apt install python3-bpfcc, or dnf install python3-bcc"
PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python", sys.executable)
TIMEOUT_S = 600  # The child runs at a low priority, on a host that may be very busy.
_HERE = Path(__file__).parent
_MAX_FDS = 64
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


class Killed(Unavailable):
    """Something else killed the child, so the job may be retried."""


class Failed(Unavailable):
    """bcc rejected the job, or crashed on it."""


def run(job: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    for python in filter(os.path.exists, dict.fromkeys(PYTHONS)):
        if answer := _run_under(python, job):
            return answer
    raise Unavailable(MISSING, "bcc is not installed", INSTALL)


def _run_under(python: str, job: dict[str, Any]) -> tuple[dict[str, Any], list[int]] | None:
    parent_end, child_end = socket.socketpair()
    parent_end.settimeout(TIMEOUT_S)
    env = {"PATH": os.defpath, "BCC_KERNEL_SOURCE": str(_HERE / "headers")}
    command = [python, "-I", "-B", str(_HERE / "child.py"), str(os.getpid())]
    with parent_end, scratch_file() as log:
        with child_end:
            child = subprocess.Popen(
                command, stdin=child_end.fileno(), stdout=log, stderr=log, env=env
            )
        fds: list[int] = []
        try:
            with contextlib.suppress(ConnectionError, ValueError):
                parent_end.sendall(json.dumps(job).encode())
                parent_end.shutdown(socket.SHUT_WR)
                _, fds, _, _ = socket.recv_fds(parent_end, 1, _MAX_FDS)
                with parent_end.makefile("rb") as rest:
                    return json.load(rest), fds
            for fd in fds:
                os.close(fd)
            code = child.wait(TIMEOUT_S)
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            raise Unavailable(ERROR, f"bcc did not finish in {TIMEOUT_S} s") from error
        finally:
            child.kill()
            child.wait()
        if code == NO_BCC:
            return None
        if code < 0 and -code not in _CRASHES:
            raise Killed(ERROR, f"bcc was killed by signal {-code}")
        log.seek(0)
        raise Failed(ERROR, _why_failed(code, log.read().decode(errors="replace")))


def _why_failed(code: int, log: str) -> str:
    how = f"bcc crashed with {signal.Signals(-code).name}" if code < 0 else "bcc failed"
    lines = log.strip().splitlines()
    causes = [line for line in lines if re.search("error:|could not", line, re.IGNORECASE)]
    if cause := next(iter(causes or lines[-1:]), ""):
        return f"{how}: {re.sub(r'^/virtual/[^ ]* ', '', cause)[:200]}"
    return how if code < 0 else f"{how} with exit status {code}"
