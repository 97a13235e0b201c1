"""Collectors that are imported lazily, after the first paint."""

import math
from typing import Any

from vmtop.collectors.base import Collector
from vmtop.collectors.host.controls import ControlsCollector
from vmtop.collectors.host.kmsg.collector import KmsgCollector
from vmtop.collectors.host.usage import UsageCollector
from vmtop.collectors.kvm.debugfs import DebugfsCollector
from vmtop.collectors.kvm.perf import PerfCollector
from vmtop.collectors.memory import registry as memory
from vmtop.collectors.monitors.libvirt.collector import LibvirtCollector
from vmtop.collectors.monitors.qmp.collector import QmpCollector
from vmtop.collectors.net import registry as net
from vmtop.collectors.storage import registry as storage
from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.tracing.bpf.collector import BpfCollector
from vmtop.collectors.tracing.bpf.layers import LayersCollector
from vmtop.collectors.tracing.bpf.profile import ProfileCollector
from vmtop.collectors.tracing.ftrace.collector import FtraceCollector
from vmtop.collectors.tracing.ftrace.events import TraceEventsCollector
from vmtop.collectors.vms import registry as vms
from vmtop.collectors.vms.guest import Guests
from vmtop.sample.wire.protocol import Settings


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
        TraceEventsCollector(fs, guests, no_tracing),
        PerfCollector(fs, guests),
        QmpCollector(fs, guests, settings.qmp_sockets, settings.blocking_queries),
        LibvirtCollector(fs, guests, settings.blocking_queries),
        ControlsCollector(fs, guests),
        *net.collectors(fs, guests),
        *vms.collectors(fs, guests),
        *storage.collectors(fs, guests),
        *memory.collectors(fs, guests),
        KmsgCollector(fs, guests),
        UsageCollector(fs, guests),
    ]
