"""The collectors that the first paint does not wait for, nor for their imports."""

import math
from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.bpf.collector import BpfCollector
from vmtop.collectors.bpf.layers import LayersCollector
from vmtop.collectors.bpf.profile import ProfileCollector
from vmtop.collectors.debugfs import DebugfsCollector
from vmtop.collectors.ftrace.collector import FtraceCollector
from vmtop.collectors.ftrace.timeline import TimelineCollector
from vmtop.collectors.guests.guest import Guests
from vmtop.collectors.hostfs import HostFs
from vmtop.collectors.libvirt.collector import LibvirtCollector
from vmtop.collectors.netdev import NetdevCollector
from vmtop.collectors.netlink.fdb import FdbCollector
from vmtop.collectors.netlink.links import LinksCollector
from vmtop.collectors.netlink.routes import NeighboursCollector, RoutesCollector
from vmtop.collectors.perf import PerfCollector
from vmtop.collectors.qmp.collector import QmpCollector
from vmtop.collectors.resources.collector import ResourcesCollector
from vmtop.collectors.space import SpaceCollector
from vmtop.sample.wire import Settings


def later_collectors(settings: Settings, fs: HostFs, guests: Guests) -> list[Collector[Any]]:
    budget = math.inf if settings.trace_budget_pct == 100 else settings.trace_budget_pct / 100
    no_tracing = "" if budget else "switched off with --trace-budget 0"
    no_bpf = no_tracing or ("" if settings.bpf else "switched off with --no-bpf")
    covered = set[str]()
    return [
        DebugfsCollector(fs, guests),
        FtraceCollector(fs, guests, budget, covered),
        BpfCollector(fs, guests, budget, no_bpf, covered),
        LayersCollector(fs, guests, no_bpf),
        ProfileCollector(fs, guests, no_bpf),
        TimelineCollector(fs, guests, no_tracing),
        PerfCollector(fs, guests),
        QmpCollector(fs, guests, settings.qmp_sockets, settings.blocking_queries),
        LibvirtCollector(fs, guests, settings.blocking_queries),
        NetdevCollector(fs, guests),
        LinksCollector(fs),
        FdbCollector(fs),
        RoutesCollector(fs),
        NeighboursCollector(fs),
        ResourcesCollector(fs, guests),
        SpaceCollector(fs, guests),
    ]
