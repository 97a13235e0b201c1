"""Finds the Python that has the distribution's bcc, and runs a job in it. Every call blocks."""

import contextlib
import json
import os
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


class Killed(Unavailable):
    """The child was killed by a signal, so the job may be retried."""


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
        finally:
            child.kill()
            child.wait()
        if code == NO_BCC:
            return None
        if code < 0:
            raise Killed(ERROR, f"bcc was killed by signal {-code}")
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines() or [f"exit status {code}"]
    cause = next((line for line in lines if "error" in line or "could not" in line), lines[-1])
    raise Unavailable(ERROR, f"bcc failed: {cause[:200]}")
