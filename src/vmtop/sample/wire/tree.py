"""Converts samples to plain trees and back. Unchanged data is converted only once."""

import functools
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from vmtop.sample import (
    btrfs,
    controls,
    disks,
    endings,
    exits,
    health,
    host,
    kernel_log,
    layers,
    lines,
    memory,
    monitor,
    net,
    pools,
    profile,
    remote_stores,
    resources,
    sockets,
    trace,
    usage,
    vms,
)
from vmtop.sample.core import ERROR, Reading, Sample, Source
from vmtop.sample.wire.converter import Converter, Path

Tree = dict[str, Any]

SOURCES: tuple[Source[Any], ...] = (
    host.HOST,
    vms.VMS,
    vms.THREADS,
    host.PROGRAMS,
    disks.DISKSTATS,
    exits.DEBUGFS,
    trace.FTRACE,
    trace.BPF,
    layers.LAYERS,
    profile.PROFILE,
    lines.LINES,
    exits.PERF,
    monitor.QMP,
    monitor.LIBVIRT,
    *net.SOURCES,
    *resources.SOURCES,
    endings.ENDINGS,
    *health.SOURCES,
    *sockets.SOURCES,
    *pools.SOURCES,
    *btrfs.SOURCES,
    *remote_stores.SOURCES,
    *memory.SOURCES,
    kernel_log.KMSG,
    controls.CONTROLS,
    usage.USAGE,
)


# The dicts with an entry for each VM, device or link. Most of their entries do not change.
_VMS = (("vms",),)
_TRACED = (
    *((part, "vms") for part in ("exits", "block", "runq")),
    ("block", "devices"),
    ("block", "uses"),
)
_TABLES: dict[str, tuple[Path, ...]] = {
    **dict.fromkeys((vms.VMS.name, vms.THREADS.name, exits.DEBUGFS.name), _VMS),
    **dict.fromkeys((monitor.QMP.name, monitor.LIBVIRT.name, resources.RESOURCES.name), _VMS),
    **dict.fromkeys((endings.ENDINGS.name, health.OPEN_FILES.name, health.SPINS.name), _VMS),
    **dict.fromkeys((trace.BPF.name, trace.FTRACE.name), _TRACED),
    memory.MEMORY.name: (("vms",), ("limits",)),
    disks.DISKSTATS.name: (("devices",),),
    net.NETDEV.name: (("namespaces", ""),),
    net.LINKS.name: (("links",),),
    net.FDB.name: (("entries",),),
    net.QDISCS.name: (("root",), ("ingress",)),
    net.OVSDB.name: (("ports",),),
    net.VSWITCHD.name: (("macs",),),
    remote_stores.NFS.name: (("volumes",),),
    remote_stores.REMOTE_DISKS.name: (("disks",),),
    sockets.SOCKETS.name: (("peers",), ("vms",)),
}


class Flattener:
    def __init__(self) -> None:
        self._converters: dict[str, Converter] = {}

    def __call__(self, sample: Sample) -> Tree:
        sources = {}
        for name, reading in sample.sources.items():
            if name not in self._converters:
                self._converters[name] = Converter(msgspec.to_builtins, _TABLES.get(name, ()))
            sources[name] = {**asdict(reading), "data": self._converters[name](reading.data)}
        return {**asdict(sample), "sources": sources}


class Inflater:
    """Decodes each source separately, so that an unreadable one does not affect the others."""

    def __init__(self) -> None:
        self._converters = {
            source.name: Converter(
                functools.partial(msgspec.convert, type=source.data_type),
                _TABLES.get(source.name, ()),
            )
            for source in SOURCES
        }

    def __call__(self, tree: Tree) -> Sample:
        sample = msgspec.convert(tree, Sample)
        sources = {name: self._typed(name, reading) for name, reading in sample.sources.items()}
        return replace(sample, sources=sources)

    def _typed(self, name: str, reading: Reading[Any]) -> Reading[Any]:
        if reading.data is None or name not in self._converters:
            return reading
        try:
            return replace(reading, data=self._converters[name](reading.data))
        except msgspec.ValidationError as error:
            return replace(reading, status=ERROR, detail=f"unreadable: {error}", data=None)
