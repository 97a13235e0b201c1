"""Samples as plain trees, and back. Data that did not change is converted only once."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from vmtop.sample import (
    disks,
    exits,
    host,
    layers,
    lines,
    monitor,
    net,
    profile,
    resources,
    trace,
    vms,
)
from vmtop.sample.core import ERROR, Reading, Sample, Source

Tree = dict[str, Any]

SOURCES: tuple[Source[Any], ...] = (
    host.HOST,
    host.PROGRAMS,
    vms.VMS,
    vms.THREADS,
    disks.DISKSTATS,
    exits.DEBUGFS,
    exits.PERF,
    trace.FTRACE,
    trace.BPF,
    layers.LAYERS,
    profile.PROFILE,
    lines.LINES,
    monitor.QMP,
    monitor.LIBVIRT,
    net.NETDEV,
    net.LINKS,
    net.FDB,
    net.ROUTES,
    net.NEIGHBOURS,
    resources.RESOURCES,
    resources.SPACE,
)
_DATA_TYPES = {source.name: source.data_type for source in SOURCES}


class Flattener:
    def __init__(self) -> None:
        self._last: dict[str, tuple[object, object]] = {}

    def __call__(self, sample: Sample) -> Tree:
        sources = {}
        for name, reading in sample.sources.items():
            data, flat = self._last.get(name, (None, None))
            if reading.data is not data:
                flat = msgspec.to_builtins(reading.data)
                self._last[name] = (reading.data, flat)
            sources[name] = {**asdict(reading), "data": flat}
        return {**asdict(sample), "sources": sources}


class Inflater:
    """Decodes each source apart, so that one that is unreadable costs only itself."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[object, object]] = {}

    def __call__(self, tree: Tree) -> Sample:
        sample = msgspec.convert(tree, Sample)
        sources = {name: self._typed(name, reading) for name, reading in sample.sources.items()}
        return replace(sample, sources=sources)

    def _typed(self, name: str, reading: Reading[Any]) -> Reading[Any]:
        if reading.data is None or name not in _DATA_TYPES:
            return reading
        flat, data = self._last.get(name, (None, None))
        if reading.data is not flat:
            try:
                data = msgspec.convert(reading.data, _DATA_TYPES[name])
            except msgspec.ValidationError as error:
                return replace(reading, status=ERROR, detail=f"unreadable: {error}", data=None)
            self._last[name] = (reading.data, data)
        return replace(reading, data=data)
