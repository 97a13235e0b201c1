"""`vmtop agent`: runs the collectors, and streams samples to stdout until stdin closes."""

import asyncio
import contextlib
import math
import os
import resource
import signal
import threading
import time
from typing import Any

import msgspec
import psutil

from vmtop.collectors.base import Collector
from vmtop.collectors.bpf.collector import BpfCollector
from vmtop.collectors.bpf.layers import LayersCollector
from vmtop.collectors.bpf.profile import ProfileCollector
from vmtop.collectors.debugfs import DebugfsCollector
from vmtop.collectors.diskstats import DiskstatsCollector
from vmtop.collectors.ftrace.collector import FtraceCollector
from vmtop.collectors.ftrace.timeline import TimelineCollector
from vmtop.collectors.guests.discovery import DiscoveryCollector
from vmtop.collectors.guests.guest import Guests
from vmtop.collectors.guests.threads import ThreadCollector
from vmtop.collectors.host import HostCollector
from vmtop.collectors.hostfs import HostFs
from vmtop.collectors.libvirt.collector import LibvirtCollector
from vmtop.collectors.netdev import NetdevCollector
from vmtop.collectors.netlink.fdb import FdbCollector
from vmtop.collectors.netlink.links import LinksCollector
from vmtop.collectors.netlink.routes import NeighboursCollector, RoutesCollector
from vmtop.collectors.outlet import Outlet
from vmtop.collectors.perf import PerfCollector
from vmtop.collectors.programs import ProgramsCollector
from vmtop.collectors.qmp.collector import QmpCollector
from vmtop.collectors.resources.collector import ResourcesCollector
from vmtop.collectors.scheduler import Scheduler
from vmtop.collectors.space import SpaceCollector
from vmtop.footprint import calm_garbage_collector
from vmtop.sample import wire
from vmtop.sample.tree import Flattener


def make_scheduler(settings: wire.Settings) -> Scheduler:
    fs, guests = HostFs(settings.root), Guests()
    psutil.PROCFS_PATH = fs.proc
    budget = math.inf if settings.trace_budget_pct == 100 else settings.trace_budget_pct / 100
    no_tracing = "" if budget else "switched off with --trace-budget 0"
    no_bpf = no_tracing or ("" if settings.bpf else "switched off with --no-bpf")
    covered = set[str]()
    collectors: list[Collector[Any]] = [
        HostCollector(fs, settings.viewer_pid),
        DiscoveryCollector(fs, guests),
        ThreadCollector(fs, guests),
        ProgramsCollector(fs, guests),
        DiskstatsCollector(fs),
        DebugfsCollector(fs, guests),
        FtraceCollector(fs, guests, budget, covered),
        BpfCollector(fs, guests, budget, no_bpf, covered),
        LayersCollector(fs, guests, no_bpf),
        ProfileCollector(fs, guests, no_bpf),
        TimelineCollector(fs, guests, no_tracing),
        PerfCollector(fs, guests),
        QmpCollector(fs, guests, settings.qmp_sockets),
        LibvirtCollector(fs, guests),
        NetdevCollector(fs, guests),
        LinksCollector(fs),
        FdbCollector(fs),
        RoutesCollector(fs),
        NeighboursCollector(fs),
        ResourcesCollector(fs, guests),
        SpaceCollector(fs, guests),
    ]
    return Scheduler(fs, collectors)


class Agent:
    def __init__(self, settings: wire.Settings) -> None:
        self._scheduler = make_scheduler(settings)
        self._interval_s = settings.interval_s
        self._interval_changed = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.call_soon_threadsafe(streaming.cancel)

        streaming = asyncio.create_task(self._stream(Outlet(1, on_closed=stop)))
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, stop)

        def listen() -> None:
            with contextlib.suppress(OSError), open(0, "rb", closefd=False) as requests:
                for line in requests:
                    loop.call_soon_threadsafe(self._obey, line)
            stop()

        threading.Thread(target=listen, daemon=True).start()
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await streaming
        finally:
            self._scheduler.close()

    def _obey(self, line: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError):  # Perhaps from a later viewer.
            request = msgspec.json.decode(line, type=wire.Request)
            self._scheduler.obey(request)
            if request.interval_s is not None:
                self._interval_s = request.interval_s
                self._interval_changed.set()

    async def _stream(self, outlet: Outlet) -> None:
        flatten = Flattener()
        outlet.offer(flatten(await self._scheduler.preview(self._interval_s)))
        await self._scheduler.warm_up()
        calm_garbage_collector()
        tick_s = time.monotonic()
        while True:
            outlet.offer(flatten(await self._scheduler.tick(self._interval_s)))
            tick_s = await self._next_tick(tick_s)

    async def _next_tick(self, last_s: float) -> float:
        """Keep the beat, but never hurry to make up for ticks that were missed."""
        while (wait_s := last_s + self._interval_s - time.monotonic()) > 0:
            self._interval_changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._interval_changed.wait()
        due_s, now_s = last_s + self._interval_s, time.monotonic()
        return due_s if now_s - due_s < self._interval_s / 10 else now_s


def run_agent(settings: wire.Settings) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # Each vCPU takes two fds.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.chdir("/")  # Keep no filesystem busy.
    asyncio.run(Agent(settings).run())
