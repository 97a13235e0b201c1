"""The host's block devices, with the figures of `iostat -x` and the VMs that use each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import at_most, elapsed_ms, growth, per, total
from vmtop.model.spans import Span, Traced
from vmtop.model.storage.zfs_stack import PoolLayout
from vmtop.model.tracing.latency import between
from vmtop.sample.disks import Disk, DiskCounters, Disks
from vmtop.sample.trace import BlockTrace
from vmtop.sample.vms import Image, Vm

SECTOR_BYTES = 512  # diskstats uses this for every device.
_ZVOL = re.compile(r"zd\d+")  # Older recordings give a zvol the kind "disk".
_IDENTITY = attrgetter("number", "layout")


class DiskRow(Struct, gc=False):
    key: str
    name: str
    label: str | None
    kind: str
    below: str | None
    in_total: bool
    in_flight: int
    vms: str | None = None
    vm_keys: tuple[str, ...] = ()
    ios_per_s: float | None = None
    await_ms: float | None = None
    reads_per_s: float | None = None
    read_bytes_per_s: float | None = None
    reads_merged_per_s: float | None = None
    reads_merged_pct: float | None = None
    read_await_ms: float | None = None
    read_size_bytes: float | None = None
    writes_per_s: float | None = None
    write_bytes_per_s: float | None = None
    writes_merged_per_s: float | None = None
    writes_merged_pct: float | None = None
    write_await_ms: float | None = None
    write_size_bytes: float | None = None
    discards_per_s: float | None = None
    discard_bytes_per_s: float | None = None
    discards_merged_per_s: float | None = None
    discards_merged_pct: float | None = None
    discard_await_ms: float | None = None
    discard_size_bytes: float | None = None
    flushes_per_s: float | None = None
    flush_await_ms: float | None = None
    queue_depth: float | None = None
    util_pct: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    max_ms: float | None = None
    sampled: bool | None = None
    sequential_pct: float | None = None
    spots: tuple[int, ...] = ()
    is_multipath: bool = False
    member_of: str | None = None  # The multipath device, array or pool that it is part of.
    stuck: bool | None = None  # Whether its in-flight requests are stuck, and no leaked count.
    completed_ns: int | None = None  # If it is stalled, when it last completed a request.
    pool: str | None = None  # The ZFS pool that it is in, or that lies on it.


class Users(NamedTuple):
    keys: tuple[str, ...] = ()
    names: str | None = None


class Stack:
    """Finds the devices under an image."""

    def __init__(self, devices: dict[str, Disk]) -> None:
        self._devices = devices
        self._names = {disk.number: name for name, disk in devices.items()}
        self._by_volume: dict[str, list[str]] = {}
        for name, disk in devices.items():
            for volume in disk.layout.volumes if isinstance(disk.layout, PoolLayout) else ():
                self._by_volume.setdefault(volume, []).append(name)

    def under(self, image: Image) -> tuple[str, ...]:
        """From the top down. A file on ZFS lies on all of its pool's disks."""
        name = self._names.get(image.device or "")
        tops = [name] if name else self._by_volume.get(image.volume or "", [])[::-1]
        return tuple(with_all_below(self._devices, tops))


class DiskRows:
    """Builds the rows of each frame. It keeps those of idle devices, and what depends only on the
    VMs and the stack of devices."""

    def __init__(self) -> None:
        self._basis: object = None
        self._users: dict[str, Users] = {}
        self._pools: dict[str, str] = {}
        self._wholes: dict[str, str] = {}
        self._traceable: set[str] = set()
        self._idle: dict[str, tuple[object, DiskRow]] = {}

    def _follow(self, devices: dict[str, Disk], vms: dict[str, Vm]) -> None:
        basis = vms, list(devices), list(map(_IDENTITY, devices.values()))
        if basis != self._basis:
            self._users, self._pools = _users(devices, vms), _pools(devices)
            self._wholes = _parents(devices, self._users, self._pools)
            self._traceable, self._idle = traceable_numbers(devices), {}
        self._basis = basis

    def derive(
        self, span: Span[Disks], trace: Traced[BlockTrace] | None, vms: dict[str, Vm]
    ) -> list[DiskRow]:
        self._follow(span.after.devices, vms)
        before = span.before.devices if span.before and span.seconds else {}
        known, idle, rows = self._idle, {}, []
        for name, disk in span.after.devices.items():
            if before.get(name) is not disk:
                rows.append(self._row(name, span, trace))
                continue
            inputs = disk, trace and _traced_parts(trace, disk.number)
            if (cached := known.get(name)) is None or cached[0] != inputs:
                cached = inputs, self._row(name, span, trace)
            idle[name] = cached
            rows.append(cached[1])
        self._idle = idle
        return rows

    def _row(self, name: str, span: Span[Disks], trace: Traced[BlockTrace] | None) -> DiskRow:
        (row,) = rates_of(span, [name])
        row.vm_keys, row.vms = self._users.get(name) or Users()
        row.member_of, row.pool = self._wholes.get(name), row.pool or self._pools.get(name)
        if (number := span.after.devices[name].number) in self._traceable:
            _add_latency(row, number, trace)
        return row


def _traced_parts(trace: Traced[BlockTrace], number: str) -> object:
    """All that `_add_latency` reads."""
    old, new = trace.before, trace.after
    if number not in new.devices and number not in new.uses:
        return None
    return [(each.devices.get(number), each.uses.get(number)) for each in (old, new)]


def rates_of(span: Span[Disks], names: Iterable[str]) -> list[DiskRow]:
    """Rows with only what diskstats tells, for those of the devices that it has."""
    rows, old_devices = [], span.before.devices if span.before else {}
    for name in names:
        if (disk := span.after.devices.get(name)) is None:
            continue
        layout = disk.layout
        pool = layout.in_pool if isinstance(layout, PoolLayout) else None
        is_stacked = layout.below or layout.kind in ("dm", "md") or pool is not None
        row = DiskRow(
            key=name,
            name=name,
            label=layout.label,
            kind=layout.kind,
            below=",".join(layout.below) or None,
            in_total=not (is_stacked or _ZVOL.fullmatch(name)),
            in_flight=disk.counters.in_flight,
            is_multipath=layout.paths or layout.kind == "multipath",
            pool=pool or None,
        )
        if disk.stall:
            row.stuck, row.completed_ns = disk.stall.real, disk.stall.completed_ns
        old = old_devices.get(name)
        if old and span.seconds and _same_device(old, disk):
            _add_rates(row, old.counters, disk.counters, span.seconds)
        rows.append(row)
    return rows


def _pools(devices: dict[str, Disk]) -> dict[str, str]:
    """Maps each vdev to its ZFS pool, and so each disk whose partitions are in only one pool."""
    found: dict[str, set[str]] = {}
    for name, disk in devices.items():
        if isinstance(layout := disk.layout, PoolLayout) and layout.vdev_of:
            for each in (name, *(layout.below if layout.kind == "partition" else ())):
                found.setdefault(each, set()).add(layout.vdev_of)
    return {name: pools.pop() for name, pools in found.items() if len(pools) == 1}


def _parents(
    devices: dict[str, Disk], users: dict[str, Users], pools: dict[str, str]
) -> dict[str, str]:
    """Maps each path or member to its multipath device, array or pool, if the same VMs use both."""
    wholes = {name: f"pool {pool}" for name, pool in pools.items()}
    for name in pools:
        if any(users.get(each) != users.get(name) for each in devices[name].layout.below):
            for each in devices[name].layout.below:
                wholes.pop(each, None)
    for kind in ("dm", "multipath", "md"):  # An array may consist of multipath devices.
        for name, disk in devices.items():
            if disk.layout.kind == kind and (kind != "dm" or disk.layout.paths):
                parts = with_all_below(devices, disk.layout.below)
                wholes |= {part: name for part in parts if users.get(part) == users.get(name)}
    return wholes


def traceable_numbers(devices: dict[str, Disk]) -> set[str]:
    """Hidden NVMe paths all have the number 0:0, so a trace cannot tell them apart."""
    counts = Counter(disk.number for disk in devices.values())
    return {number for number, count in counts.items() if count == 1}


def _same_device(old: Disk, new: Disk) -> bool:
    a, b = old.counters, new.counters
    counts = [(a.reads, b.reads), (a.read_sectors, b.read_sectors)]
    counts += [(a.writes, b.writes), (a.write_sectors, b.write_sectors)]
    return old.number == new.number and all(before <= after for before, after in counts)


def _direction(
    requests: int | None, merged: int | None, sectors: int | None, ms: int | None, seconds: float
) -> tuple[float | None, ...]:
    return (
        per(requests, seconds),
        per(sectors, seconds, SECTOR_BYTES),
        per(merged, seconds),
        per(merged, total((merged, requests)), 100),
        per(ms, requests),
        per(sectors, requests, SECTOR_BYTES),
    )


def _add_rates(row: DiskRow, a: DiskCounters, b: DiskCounters, seconds: float) -> None:
    reads, read_ms = growth(a.reads, b.reads), elapsed_ms(a.read_ms, b.read_ms)
    writes, write_ms = growth(a.writes, b.writes), elapsed_ms(a.write_ms, b.write_ms)
    flushes = growth(a.flushes, b.flushes)
    (
        row.reads_per_s,
        row.read_bytes_per_s,
        row.reads_merged_per_s,
        row.reads_merged_pct,
        row.read_await_ms,
        row.read_size_bytes,
    ) = _direction(
        reads,
        growth(a.reads_merged, b.reads_merged),
        growth(a.read_sectors, b.read_sectors),
        read_ms,
        seconds,
    )
    (
        row.writes_per_s,
        row.write_bytes_per_s,
        row.writes_merged_per_s,
        row.writes_merged_pct,
        row.write_await_ms,
        row.write_size_bytes,
    ) = _direction(
        writes,
        growth(a.writes_merged, b.writes_merged),
        growth(a.write_sectors, b.write_sectors),
        write_ms,
        seconds,
    )
    (
        row.discards_per_s,
        row.discard_bytes_per_s,
        row.discards_merged_per_s,
        row.discards_merged_pct,
        row.discard_await_ms,
        row.discard_size_bytes,
    ) = _direction(
        growth(a.discards, b.discards),
        growth(a.discards_merged, b.discards_merged),
        growth(a.discard_sectors, b.discard_sectors),
        elapsed_ms(a.discard_ms, b.discard_ms),
        seconds,
    )
    row.flushes_per_s = per(flushes, seconds)
    row.flush_await_ms = per(elapsed_ms(a.flush_ms, b.flush_ms), flushes)
    row.ios_per_s = per(total((reads, writes)), seconds)
    row.await_ms = per(total((read_ms, write_ms)), total((reads, writes)))
    row.queue_depth = per(elapsed_ms(a.weighted_ms, b.weighted_ms), seconds, 1e-3)
    row.util_pct = at_most(100, per(elapsed_ms(a.busy_ms, b.busy_ms), seconds, 0.1))


def _add_latency(row: DiskRow, number: str, trace: Traced[BlockTrace] | None) -> None:
    if trace is None:
        return
    if latencies := trace.after.devices.get(number):
        row.sampled = latencies.sampled
        if found := between(trace.before.devices.get(number), latencies):
            row.p50_ms, row.p99_ms = found.percentiles_ms(0.5, 0.99)
            row.max_ms = found.max_us / 1000
    if new := trace.after.uses.get(number):
        old = trace.before.uses.get(number)
        sequential = growth(old.sequential if old else 0, new.sequential)
        judged = growth(old.judged if old else 0, new.judged)
        row.sequential_pct, row.spots = at_most(100, per(sequential, judged, 100)), new.spots


def _users(devices: dict[str, Disk], vms: dict[str, Vm]) -> dict[str, Users]:
    """A VM uses the device that holds its image, and every device below that."""
    stack, users = Stack(devices), dict[str, list[str]]()
    for key, vm in vms.items():
        images = (*map(Image, vm.devices), *(i for i in vm.images.values() if not i.device))
        for name in {name for image in images for name in stack.under(image)}:
            users.setdefault(name, []).append(key)
    return {
        name: Users(tuple(keys), ",".join(sorted(vms[key].name for key in keys)) or None)
        for name, keys in users.items()
    }


def with_all_below(devices: dict[str, Disk], names: Iterable[str]) -> Iterator[str]:
    pending, seen = list(names), set()
    while pending:
        if (name := pending.pop()) in devices and name not in seen:
            seen.add(name)
            pending += devices[name].layout.below
            yield name
