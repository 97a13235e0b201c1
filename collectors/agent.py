"""`vmtop agent`: runs the collectors, and streams samples to stdout until stdin closes."""

import asyncio
import contextlib
import fcntl
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec
import psutil

from vmtop.collectors.base import Collector
from vmtop.collectors.host.collector import HostCollector
from vmtop.collectors.host.programs import ProgramsCollector
from vmtop.collectors.sample_writer import SampleWriter
from vmtop.collectors.scheduler import Scheduler
from vmtop.collectors.storage.diskstats import DiskstatsCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.threads import ThreadCollector
from vmtop.gc_tuning import tune_gc
from vmtop.sample.wire import protocol
from vmtop.sample.wire.tree import Flattener

EXPECTED_FILES = 8192


class Agent:
    def __init__(self, settings: protocol.Settings) -> None:
        fs, guests = HostFs(settings.root), Guests()
        psutil.PROCFS_PATH = fs.proc
        first: list[Collector[Any]] = [
            HostCollector(fs, settings.viewer_pid),
            DiscoveryCollector(fs, guests),
            ThreadCollector(fs, guests),
            ProgramsCollector(fs, guests),
            DiskstatsCollector(fs),
        ]
        self._settings, self._fs, self._guests = settings, fs, guests
        self._scheduler = Scheduler(fs, first)
        self._interval_s = settings.interval_s
        self._interval_changed = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.call_soon_threadsafe(streaming.cancel)

        streaming = asyncio.create_task(self._stream(stop))
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, stop)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await streaming
        finally:
            self._scheduler.close()

    def _read_requests(self, loop: asyncio.AbstractEventLoop, stop: Callable[[], None]) -> None:
        with contextlib.suppress(OSError), open(0, "rb", closefd=False) as requests:
            for line in requests:
                loop.call_soon_threadsafe(self._handle_request, line)
        stop()

    def _handle_request(self, line: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError):  # It may come from a newer viewer.
            request = msgspec.json.decode(line, type=protocol.Request)
            self._scheduler.handle_request(request)
            if request.interval_s is not None:
                self._interval_s = request.interval_s
                self._interval_changed.set()

    async def _stream(self, stop: Callable[[], None]) -> None:
        sample_writer, flatten = SampleWriter(1, on_closed=stop), Flattener()
        sample_writer.offer(flatten(await self._scheduler.preview(self._interval_s)))
        from vmtop.collectors.registry import later_collectors

        self._scheduler.add(later_collectors(self._settings, self._fs, self._guests))
        # Requests are read only now that every collector exists.
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read_requests, args=(loop, stop), daemon=True).start()
        await self._scheduler.warm_up()
        tune_gc()
        tick_s = time.monotonic()
        while True:
            sample_writer.offer(flatten(await self._scheduler.tick(self._interval_s)))
            tick_s = await self._next_tick(tick_s)

    async def _next_tick(self, last_s: float) -> float:
        """Waits for the next tick at a fixed rate. Missed ticks are skipped, not made up."""
        while (wait_s := last_s + self._interval_s - time.monotonic()) > 0:
            self._interval_changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._interval_changed.wait()
        due_s, now_s = last_s + self._interval_s, time.monotonic()
        return due_s if now_s - due_s < self._interval_s / 10 else now_s


def _grow_fd_table() -> None:
    """Each vCPU takes two fds. In a process with threads, the kernel waits for an RCU grace period
    whenever the fd table doubles, so the table is grown before any thread starts."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        os.close(fcntl.fcntl(1, fcntl.F_DUPFD, min(hard_limit, EXPECTED_FILES) - 1))


def run_agent(settings: protocol.Settings) -> None:
    _grow_fd_table()
    os.chdir("/")  # So that the agent does not prevent an unmount.
    asyncio.run(Agent(settings).run())
