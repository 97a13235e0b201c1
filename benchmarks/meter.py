"""What a terminal program and its children cost: first paint, CPU, memory and output."""

import contextlib
import os
import re
import select
import subprocess
import termios
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[()].|[=>78])")


@dataclass(frozen=True)
class Cost:
    first_paint_s: float
    cpu_pct: float
    rss_mib: float
    bytes_per_s: float


def _tree(pid: int) -> list[psutil.Process]:
    top = psutil.Process(pid)
    return [top, *top.children(recursive=True)]


def cpu_seconds(pids: Sequence[int]) -> float:
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def _read(terminal: int, timeout_s: float) -> bytes:
    return os.read(terminal, 1 << 16) if select.select([terminal], [], [], timeout_s)[0] else b""


def _drain(terminal: int, seconds: float) -> int:
    end_s, size = time.monotonic() + seconds, 0
    while (left_s := end_s - time.monotonic()) > 0:
        size += len(_read(terminal, left_s))
    return size


def measure(
    command: Sequence[str], marker: str, home: str, warm_up_s: float, seconds: float
) -> Cost:
    """The first paint is when `marker` first shows. The rest is measured after the warm-up."""
    terminal, inner = os.openpty()
    termios.tcsetwinsize(inner, (48, 160))
    env = {"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    began_s = time.monotonic()
    with subprocess.Popen(
        ["setsid", "--ctty", *command], stdin=inner, stdout=inner, stderr=inner, env=env
    ) as process:
        try:
            shown = b""
            while marker.encode() not in _ESCAPES.sub(b"", shown):
                if time.monotonic() - began_s > 30:
                    raise TimeoutError(f"{command[0]} never showed {marker!r}")
                shown = shown[-4096:] + _read(terminal, 0.1)
            first_paint_s = time.monotonic() - began_s
            _drain(terminal, warm_up_s)
            tree = _tree(process.pid)
            pids = [each.pid for each in tree]
            before_s = cpu_seconds(pids)
            size = _drain(terminal, seconds)
            cpu_pct = 100 * (cpu_seconds(pids) - before_s) / seconds
            rss_mib = sum(each.memory_info().rss for each in tree) / 2**20
            return Cost(first_paint_s, cpu_pct, rss_mib, size / seconds)
        finally:
            with contextlib.suppress(OSError):
                os.write(terminal, b"q")
                _drain(terminal, 1)
            process.terminate()
            os.close(terminal)
            os.close(inner)
