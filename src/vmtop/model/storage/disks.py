"""The host's block devices, with the figures of `iostat -x` and the VMs that use each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import at_most, elapsed_ms, growth, per, total
from vmtop.model.spans import Span, Traced
from vmtop.model.tracing.latency import between
from vmtop.sample.disks import Disk, DiskCounters, Disks
from vmtop.sample.trace import BlockTrace
from vmtop.sample.vms import Vm

SECTOR_BYTES = 512  # diskstats uses this for every device.
_ZVOL = re.compile(r"zd\d+")  # sysfs does not list the pool's disks below it.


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
    member_of: str | None = None  # The multipath device or RAID array that it is part of.
    stuck: bool | None = None  # Whether its in-flight requests are stuck, and no leaked count.
    completed_ns: int | None = None  # If it is stalled, when it last completed a request.


class Users(NamedTuple):
    keys: tuple[str, ...] = ()
    names: str | None = None


class VmsByDisk:
    """The VMs on each device, recomputed only when a VM or the device stack changes."""

    def __init__(self) -> None:
        self._last: tuple[object, dict[str, Users]] = None, {}

    def __call__(self, devices: dict[str, Disk], vms: dict[str, Vm]) -> dict[str, Users]:
        basis = vms, [(name, disk.number, disk.layout.below) for name, disk in devices.items()]
        known, users = self._last
        self._last = basis, (users := users if basis == known else _users(devices, vms))
        return users


def derive_disks(
    span: Span[Disks], trace: Traced[BlockTrace] | None, users: dict[str, Users]
) -> list[DiskRow]:
    devices, old_devices = span.after.devices, span.before.devices if span.before else {}
    rows, wholes, traceable = [], _parents(devices, users), traceable_numbers(devices)
    for name, disk in devices.items():
        layout, (keys, names) = disk.layout, users.get(name) or Users()
        row = DiskRow(
            key=name,
            name=name,
            label=layout.label,
            kind=layout.kind,
            below=",".join(layout.below) or None,
            in_total=not (layout.below or layout.kind in ("dm", "md") or _ZVOL.fullmatch(name)),
            in_flight=disk.counters.in_flight,
            vms=names,
            vm_keys=keys,
            is_multipath=layout.paths or layout.kind == "multipath",
            member_of=wholes.get(name),
        )
        if disk.stall:
            row.stuck, row.completed_ns = disk.stall.real, disk.stall.completed_ns
        old = old_devices.get(name)
        if old and span.seconds and _same_device(old, disk):
            _add_rates(row, old.counters, disk.counters, span.seconds)
        if disk.number in traceable:
            _add_latency(row, disk.number, trace)
        rows.append(row)
    return rows


def _parents(devices: dict[str, Disk], users: dict[str, Users]) -> dict[str, str]:
    """Maps each path or RAID member to its multipath device or array, if the same VMs use both."""
    wholes: dict[str, str] = {}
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
            row.p50_ms, row.p99_ms = found.percentile_ms(0.5), found.percentile_ms(0.99)
            row.max_ms = found.max_us / 1000
    if new := trace.after.uses.get(number):
        old = trace.before.uses.get(number)
        sequential = growth(old.sequential if old else 0, new.sequential)
        judged = growth(old.judged if old else 0, new.judged)
        row.sequential_pct, row.spots = at_most(100, per(sequential, judged, 100)), new.spots


def _users(devices: dict[str, Disk], vms: dict[str, Vm]) -> dict[str, Users]:
    """A VM uses the device that holds its image, and every device below that."""
    names = {disk.number: name for name, disk in devices.items()}
    users: dict[str, list[str]] = {}
    for key, vm in vms.items():
        for name in with_all_below(devices, (names[n] for n in vm.devices if n in names)):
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
