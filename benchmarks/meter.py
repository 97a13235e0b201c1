"""Measures a terminal program and its children: first paint, CPU, memory and output."""

import contextlib
import os
import random
import re
import select
import subprocess
import termios
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil
import pyte

COLUMNS, ROWS = 160, 48
TIMEOUT_S = 60
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[()].|[=>78])")


@dataclass(frozen=True)
class Cost:
    first_paint_s: float
    cpu_pct: float
    rss_mib: float
    bytes_per_s: float
    guests_pct: float  # CPU that the guests' processes used during the measurement.


def cpu_seconds(pids: Sequence[int]) -> float:
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


class Run:
    """A program on a terminal."""

    def __init__(self, terminal: int, pid: int) -> None:
        self._terminal, self._process = terminal, psutil.Process(pid)
        self.output = bytearray()
        self._screen = pyte.Screen(COLUMNS, ROWS)  # It has seen all that `output` no longer has.
        self._stream = pyte.ByteStream(self._screen)

    def read(self, timeout_s: float) -> bytes:
        ready = select.select([self._terminal], [], [], timeout_s)[0]
        self.output += (data := os.read(self._terminal, 1 << 16) if ready else b"")
        return data

    def press(self, key: str) -> None:
        os.write(self._terminal, key.encode())

    def wait_for(self, marker: str) -> None:
        deadline_s, shown = time.monotonic() + TIMEOUT_S, b""
        while marker.encode() not in _ESCAPES.sub(b"", shown):
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"{self._process.name()} never showed {marker!r}")
            shown = shown[-4096:] + self.read(0.1)

    def drain(self, seconds: float) -> int:
        end_s, size = time.monotonic() + seconds, 0
        while (left_s := end_s - time.monotonic()) > 0:
            size += len(self.read(left_s))
        return size

    @property
    def is_alive(self) -> bool:
        return self._process.status() != psutil.STATUS_ZOMBIE

    def tree(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Includes children that have exited."""
        tree = self.tree()
        reaped_s = sum(sum(each.cpu_times()[2:4]) for each in tree)
        return reaped_s + cpu_seconds([each.pid for each in tree])

    def resident_mib(self) -> float:
        """A library that several of its processes have mapped counts once."""
        own, files = 0, dict[str, int]()
        for part in (part for each in self.tree() for part in each.memory_maps()):
            own += part.anonymous
            files[part.path] = max(files.get(part.path, 0), part.rss - part.anonymous)
        return (own + sum(files.values())) / 2**20

    def time_keys(self, keys: Sequence[tuple[str, str]], quiet_s: float = 0.06) -> list[float]:
        """The ms from each key until the screen matches its pattern, at any phase of the tick."""
        screen, stream, rng, times_ms = self._screen, self._stream, random.Random(1), []
        for key, pattern in keys:
            self.drain(rng.uniform(0, 0.05))
            stream.feed(bytes(self.output))
            self.output.clear()
            assert not re.search(pattern, "\n".join(screen.display)), f"{key} would change nothing"
            self.press(key)
            began_s, ended_s = time.monotonic(), None
            while ended_s is None:
                assert time.monotonic() < began_s + TIMEOUT_S, "\n".join(screen.display)
                chunks = []
                while data := self.read(quiet_s):  # Only timestamp here: the emulator is slow.
                    chunks.append((time.monotonic(), data))
                for time_s, data in chunks:
                    stream.feed(data)
                    if ended_s is None and re.search(pattern, "\n".join(screen.display)):
                        ended_s = time_s
            self.output.clear()
            times_ms.append((ended_s - began_s) * 1000)
        return sorted(times_ms)


@contextlib.contextmanager
def running(command: Sequence[object], home: object) -> Iterator[Run]:
    terminal, inner = os.openpty()
    termios.tcsetwinsize(inner, (ROWS, COLUMNS))
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TERM": "xterm-256color"}
    env |= {"LANG": "C.UTF-8", "COLORTERM": "truecolor"}
    words = ["setsid", "--ctty", *map(str, command)]
    with subprocess.Popen(words, stdin=inner, stdout=inner, stderr=inner, env=env) as process:
        run = Run(terminal, process.pid)
        try:
            yield run
        finally:
            with contextlib.suppress(OSError):
                os.write(terminal, b"q")
                run.drain(1)
            process.terminate()
            os.close(terminal)
            os.close(inner)


def measure(
    command: Sequence[object],
    marker: str,
    home: object,
    warm_up_s: float,
    seconds: float,
    guests: Sequence[int] = (),
) -> Cost:
    """The first paint is when `marker` first shows. The rest is measured after the warm-up."""
    began_s = time.monotonic()
    with running(command, home) as run:
        run.wait_for(marker)
        first_paint_s = time.monotonic() - began_s
        run.drain(warm_up_s)
        own_s, guests_s = run.cpu_seconds(), cpu_seconds(guests)
        size = run.drain(seconds)
        guests_s, own_s = cpu_seconds(guests) - guests_s, run.cpu_seconds() - own_s
        rss_mib = run.resident_mib()
        return Cost(
            first_paint_s, 100 * own_s / seconds, rss_mib, size / seconds, 100 * guests_s / seconds
        )
