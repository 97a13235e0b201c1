"""A private trace instance. No file outside its own directory is ever written."""

import contextlib
import errno
import os
import re
import threading
import time
from typing import NamedTuple

from vmtop.collectors.base import RUN_AS_ROOT, Unavailable, in_thread
from vmtop.collectors.system import kernelfs
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_bytes
from vmtop.collectors.vms.stat import parse_stat
from vmtop.sample.core import DENIED, UNUSED

TOTAL_BUFFER_KIB = 4096
MIN_CPU_BUFFER_KIB, MAX_CPU_BUFFER_KIB = 64, 512
MAX_READ_BYTES = 1 << 20
REMOVAL_WAIT_S = 3.0

_NAME = re.compile(r"vmtop-(\d+)-(\d+)-[a-z]+")
_LOST = re.compile(rb"^CPU:\d+ \[LOST (?:(\d+) )?EVENTS\]", re.MULTILINE)


class Chunk(NamedTuple):
    text: bytes  # Whole lines.
    lost: int
    began_s: float  # This thread's CPU clock before the read.


def count_lost(text: bytes) -> int:
    return sum(int(count or 1) for count in _LOST.findall(text)) if b"[LOST " in text else 0


def _start_ticks(pid: int) -> int | None:
    try:
        stat = parse_stat(read_bytes(f"/proc/{pid}/stat"))
    except (OSError, ValueError):
        return None
    return None if stat.state == "Z" else stat.start_ticks


def sweep(tracefs: str) -> None:
    """Remove instances left by killed agents. An instance that is in use cannot be removed, which
    protects those of agents in other pid namespaces."""
    for name in list_dir(f"{tracefs}/instances"):
        if (match := _NAME.fullmatch(name)) and _start_ticks(int(match[1])) != int(match[2]):
            with contextlib.suppress(OSError):
                os.rmdir(f"{tracefs}/instances/{name}")


def _remove(path: str) -> None:
    """Retry on EBUSY, which the kernel returns while a file of the instance is open, for example
    in a thread that is changing a filter or in a child that has yet to exec."""
    deadline_s = time.monotonic() + REMOVAL_WAIT_S
    while time.monotonic() < deadline_s:
        try:
            return os.rmdir(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                return None
            time.sleep(0.01)
    return None


class Instance:
    def __init__(self, tracefs: str, purpose: str) -> None:
        pid = os.getpid()
        self._path = f"{tracefs}/instances/vmtop-{pid}-{_start_ticks(pid)}-{purpose}"
        self._fds: list[int] = []
        self._partial_line = b""
        os.mkdir(self._path)
        try:
            # Closing free_buffer, as even kill -9 does, now stops tracing and frees the memory.
            self._open("free_buffer", os.O_WRONLY)
            self.write("options/disable_on_free", "1")
            self._switch = self._open("tracing_on", os.O_WRONLY)
            self.switch(on=False)
            share_kib = TOTAL_BUFFER_KIB // (os.cpu_count() or 1)
            kib = min(max(share_kib, MIN_CPU_BUFFER_KIB), MAX_CPU_BUFFER_KIB)
            self.write("buffer_size_kb", str(kib))
            self.write("trace_clock", "mono")  # A request may complete on another CPU.
            self._use_plain_lines()
            self._pipe = self._open("trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            self.close()
            raise

    def _use_plain_lines(self) -> None:
        """A new instance inherits the options that another tool has set at the top level."""
        self.write("options/context-info", "1")
        for option in ("raw", "hex", "bin", "fields", "latency-format", "irq-info", "stacktrace"):
            with contextlib.suppress(FileNotFoundError):
                self.write(f"options/{option}", "0")

    def _open(self, name: str, flags: int) -> int:
        self._fds.append(os.open(f"{self._path}/{name}", flags | os.O_CLOEXEC))
        return self._fds[-1]

    def write(self, name: str, value: str) -> None:
        fd = os.open(f"{self._path}/{name}", os.O_WRONLY | os.O_CLOEXEC)
        try:
            os.write(fd, value.encode())
        finally:
            os.close(fd)

    def enable(self, *events: str, on: bool = True) -> bool:
        """Switch the events that the kernel has on or off, and return whether it has any."""
        known = [event for event in events if os.path.isdir(f"{self._path}/events/{event}")]
        for event in known:
            self.write(f"events/{event}/enable", "1" if on else "0")
        return bool(known)

    def switch(self, *, on: bool) -> None:
        os.write(self._switch, b"1" if on else b"0")

    def read(self) -> Chunk:
        began_s, parts, size = time.thread_time(), [self._partial_line], 0
        with contextlib.suppress(BlockingIOError):
            while size < MAX_READ_BYTES and (part := os.read(self._pipe, 1 << 16)):
                parts.append(part)
                size += len(part)
        text, newline, self._partial_line = b"".join(parts).rpartition(b"\n")
        lost = count_lost(text)
        if size >= MAX_READ_BYTES:
            lost += self._discard()
        return Chunk(text + newline, lost, began_s)

    def _discard(self) -> int:
        """Empty the buffer without the cost of printing it, and return the number of events."""
        cpus = f"{self._path}/per_cpu"
        stats = b"".join(read_bytes(f"{cpus}/{cpu}/stats") for cpu in list_dir(cpus))
        os.close(os.open(f"{self._path}/trace", os.O_WRONLY | os.O_TRUNC))
        return sum(map(int, re.findall(rb"^entries: (\d+)", stats, re.MULTILINE)))

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
        _remove(self._path)


class Instances:
    """Creates instances on first use. `close` removes them all, even one being created."""

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._instances: dict[str, Instance] = {}
        self._lock = threading.Lock()
        self._refusal: tuple[str, str, str] | None = None

    async def get(self, purpose: str) -> Instance:
        if self._refusal:
            raise Unavailable(*self._refusal)
        try:
            return self._instances.get(purpose) or await in_thread(lambda: self._create(purpose))
        except PermissionError as error:  # The host logs every denial, so do not retry.
            self._refusal = (DENIED, "tracing needs root", RUN_AS_ROOT)
            if os.geteuid() == 0:
                self._refusal = (DENIED, "the kernel refuses tracing, even to root", "")
            raise Unavailable(*self._refusal) from error

    def tracefs(self) -> str:
        return kernelfs.locate(self._fs, "tracefs", "/kernel/tracing")

    def _create(self, purpose: str) -> Instance:
        tracefs = self.tracefs()
        with self._lock:
            if self._refusal:
                raise Unavailable(*self._refusal)
            sweep(tracefs)
            if purpose not in self._instances:
                self._instances[purpose] = Instance(tracefs, purpose)
            return self._instances[purpose]

    def close(self) -> None:
        with self._lock:
            self._refusal = (UNUSED, "vmtop is ending", "")
            for instance in self._instances.values():
                instance.close()
