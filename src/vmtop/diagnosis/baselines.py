"""What is usual for each VM, VM disk and host device.

A baseline starts from the counters that QEMU and the kernel have kept since the VM started, so a VM that was
already slow when vmtop started has one. It then follows the frames in which the VM is well.
"""

import math
import statistics
import zlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.model.cpu.threads import NS_TO_PCT
from vmtop.model.diagnosis_state import Baselines, UsualLatency, UsualLoad
from vmtop.model.frame import Frame
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores import local
from vmtop.model.stores.topology import DiskKey
from vmtop.model.vms.rows import VmRow
from vmtop.sample.monitor import DriveCounters
from vmtop.sample.vms import THREADS, VMS

READ, WRITE, FLUSH = "read", "write", "flush"
RECENT_S = 60  # The time constants of the moving means.
SETTLING_DOWN_S, SETTLING_UP_S = 3600, 12 * 3600
WATCHED_S = 3  # Until then, a baseline follows what is seen in both directions.
DRIFT = 1.5  # The recent latency counts as usual up to this multiple of the settled one.
MAX_STEP = 3  # One interval counts as at most this multiple of the mean.
LEAST_REQUESTS = 20  # Fewer requests since the VM started give no baseline.
LEAST_MS = 0.001
PAUSE_S = 4  # A shorter pause may be a freeze of the store, and does not lower the usual load.
BUSY_PCT = 5  # Of a core. A VM that has never used more keeps its lifetime mean as its baseline.
CPU_S = 30


class Requests(NamedTuple):
    """A disk's requests of one kind, in one interval."""

    kind: str
    per_s: float
    wait_ms: float
    size_bytes: float  # 1 for a flush.


def requests_of(drive: DriveRow) -> Iterator[Requests]:
    for kind, per_s, wait_ms, bytes_per_s in (
        (READ, drive.reads_per_s, drive.read_await_ms, drive.read_bytes_per_s),
        (WRITE, drive.writes_per_s, drive.write_await_ms, drive.write_bytes_per_s),
        (FLUSH, drive.flushes_per_s, drive.flush_await_ms, 0),
    ):
        if per_s and wait_ms:
            yield Requests(kind, per_s, max(wait_ms, LEAST_MS), max((bytes_per_s or 0) / per_s, 1))


def usual_ms(usual: UsualLatency) -> float:
    return min(usual.recent_ms, DRIFT * usual.settled_ms)


def active_drives(frame: Frame) -> list[DriveRow]:
    return [drive for drive in frame.vm_disks if drive.ios_per_s or drive.flushes_per_s]


def seeded(baselines: Baselines, frame: Frame) -> Baselines:
    """Adds the lifetime means of the disks that have no baseline yet."""
    latencies: dict[DiskKey, dict[str, UsualLatency]] = {}
    loads, stores = {}, {}
    uptimes_s: dict[str, float | None] = {}
    for drive in active_drives(frame):
        store = zlib.crc32(drive.store.encode(errors="replace")) if drive.store else 0
        was_on = baselines.stores.get(drive.key)
        if was_on is not None and (was_on == store or not store):
            continue
        stores[drive.key] = store
        if was_on:  # It has moved, so its lifetime says nothing about its present store.
            latencies[drive.key] = {}
        elif was_on is None and (totals := _lifetime(frame, drive)):
            latencies[drive.key] = dict(_lifetime_latencies(totals))
            uptimes_s = uptimes_s or {vm.key: vm.uptime_s for vm in frame.vms}
            seconds = (uptimes_s.get(drive.key[0]) or 0) - (frame.interval_s or 0)
            if seconds >= WATCHED_S:
                count, size = totals.reads + totals.writes, totals.read_bytes + totals.write_bytes
                loads[drive.key] = UsualLoad(count / seconds, size / seconds)
        if was_on is None and drive.key in baselines.idle_s:
            loads[drive.key] = UsualLoad(0, 0, baselines.idle_s[drive.key])
    if not stores:
        return baselines
    return replace(
        baselines,
        latencies=baselines.latencies | latencies,
        disk_loads=baselines.disk_loads | loads,
        stores=baselines.stores | stores,
    )


def _lifetime(frame: Frame, drive: DriveRow) -> DriveCounters | None:
    """The disk's counters at the start of the interval."""
    spans = frame.spans.monitors.get(drive.key[0])
    totals = (spans.io.before or {}).get(drive.name) if spans and spans.io else None
    return None if drive.is_from_host else totals


def _lifetime_latencies(totals: DriveCounters) -> Iterator[tuple[str, UsualLatency]]:
    for kind, count, spent_ns, size in (
        (READ, totals.reads, totals.read_ns, totals.read_bytes),
        (WRITE, totals.writes, totals.write_ns, totals.write_bytes),
        (FLUSH, totals.flushes, totals.flush_ns, 0),
    ):
        if count >= LEAST_REQUESTS and spent_ns > 0:
            mean_ms = max(spent_ns / count / 1e6, LEAST_MS)
            yield kind, UsualLatency(mean_ms, mean_ms, max(size / count, 1), is_seeded=True)


def learned_disks(
    baselines: Baselines, frame: Frame, suffering: Collection[str], disturbed: Collection[str]
) -> Baselines:
    """Takes a frame in. The latency of the VMs in `suffering` is left out, and so is the load on
    any store or device of those in `disturbed`."""
    seconds = frame.interval_s or 0
    latencies, loads = dict(baselines.latencies), dict(baselines.disk_loads)
    stores = frame.stores if disturbed else ()
    neighbours = {*disturbed}.union(
        *(store.vm_keys for store in stores if any(key in disturbed for key in store.vm_keys))
    )
    idle_s = {}
    for drive in (drive for drive in frame.vm_disks if drive.ios_per_s is not None):
        if drive.key not in baselines.stores:
            idle_s[drive.key] = min(baselines.idle_s.get(drive.key, 0) + seconds, WATCHED_S)
            continue
        if drive.key[0] not in suffering and (drive.ios_per_s or drive.flushes_per_s):
            known = latencies.get(drive.key, {})
            latencies[drive.key] = known | {
                each.kind: _next_latency(known.get(each.kind), each, seconds)
                for each in requests_of(drive)
            }
        if load := _next_disk_load(
            loads.get(drive.key), drive, seconds, drive.key[0] in neighbours
        ):
            loads[drive.key] = load
    devices = {}
    for disk in (disk for disk in frame.disks if disk.vm_keys):
        usual = baselines.device_loads.get(disk.name)
        if disk.ios_per_s is not None and neighbours.isdisjoint(disk.vm_keys):
            size_per_s = local.bytes_per_s(disk) or 0
            usual = _next_load(usual, UsualLoad(disk.ios_per_s, size_per_s), seconds)
        if usual:
            devices[disk.name] = usual
    updated = replace(
        baselines, latencies=latencies, disk_loads=loads, device_loads=devices, idle_s=idle_s
    )
    return _without_ended_vms(updated, frame)


def weight_of(seconds: float, watched_s: float, limit_s: float) -> float:
    """A plain mean at first, and a moving one later."""
    return seconds / (seconds + min(watched_s, limit_s))


def _towards(mean: float, value: float, weight: float) -> float:
    """A step of a geometric mean, which one outlier cannot move far."""
    return float(mean * min(max(value / mean, 1 / MAX_STEP), MAX_STEP) ** weight)


def _next_latency(usual: UsualLatency | None, now: Requests, seconds: float) -> UsualLatency:
    if usual is None:
        return UsualLatency(now.wait_ms, now.wait_ms, now.size_bytes, seconds)
    # The lifetime mean counts as one second of watching.
    weight = weight_of(seconds, usual.watched_s + usual.is_seeded, RECENT_S)
    recent_ms = _towards(usual.recent_ms, now.wait_ms, weight)
    if recent_ms < usual.settled_ms:
        settling = weight_of(seconds, usual.watched_s / 4, SETTLING_DOWN_S)
    else:
        settling = weight if usual.watched_s < WATCHED_S else seconds / (seconds + SETTLING_UP_S)
    # Only the lower side is measured, which trouble and drift do not widen.
    distance = 2 * max(math.log(_towards(1, usual.recent_ms / now.wait_ms, 1)), 0)
    return UsualLatency(
        recent_ms,
        _towards(usual.settled_ms, recent_ms, settling),
        _towards(usual.size_bytes, now.size_bytes, weight),
        usual.watched_s + seconds,
        usual.is_seeded,
        usual.spread + (distance - usual.spread) * weight_of(seconds, RECENT_S / 3, RECENT_S),
    )


def _next_disk_load(
    usual: UsualLoad | None, drive: DriveRow, seconds: float, is_held: bool
) -> UsualLoad | None:
    if usual and not drive.ios_per_s:
        if usual.ios_per_s < 1:
            return usual
        if usual.paused_s < PAUSE_S:
            return replace(usual, paused_s=usual.paused_s + seconds)
    elif usual and usual.paused_s:
        usual = replace(usual, paused_s=0)
    now = UsualLoad(drive.ios_per_s or 0, drive.bytes_per_s or 0)
    return usual if is_held else _next_load(usual, now, seconds)


def _next_load(usual: UsualLoad | None, now: UsualLoad, seconds: float) -> UsualLoad:
    usual = usual or now
    weight = weight_of(seconds, usual.watched_s, RECENT_S)
    return UsualLoad(
        usual.ios_per_s + (now.ios_per_s - usual.ios_per_s) * weight,
        usual.bytes_per_s + (now.bytes_per_s - usual.bytes_per_s) * weight,
        usual.watched_s + seconds,
        usual.paused_s,
    )


class UsualCpu(NamedTuple):
    cpu_pct: float
    steal_pct: float


def usual_cpu(baselines: Baselines, frame: Frame, vm: VmRow) -> UsualCpu | None:
    """What the VM got when it was last well, or else over its lifetime before this interval."""
    if vm.key in baselines.steal_pcts and vm.key in baselines.cpu_pcts:
        return UsualCpu(baselines.cpu_pcts[vm.key], baselines.steal_pcts[vm.key])
    span = frame.spans.of(THREADS)
    process = span.before.vms.get(vm.key) if span and span.before else None
    seconds = (vm.uptime_s or 0) - (frame.interval_s or 0)
    if process is None or not process.vcpus or seconds <= 0:
        return None
    wait_ns = statistics.fmean(vcpu.wait_ns for vcpu in process.vcpus.values())
    return UsualCpu(*(max(ns, 0) * NS_TO_PCT / seconds for ns in (process.cpu_ns, wait_ns)))


def learned_cpus(baselines: Baselines, frame: Frame, disturbed: Collection[str]) -> Baselines:
    """Takes in the CPU figures of the VMs that neither suffer nor cause trouble."""
    cpu_pcts, steal_pcts = dict(baselines.cpu_pcts), dict(baselines.steal_pcts)
    weight = weight_of(frame.interval_s or 0, CPU_S, CPU_S)
    for vm in frame.vms:
        if vm.cpu_pct is None or vm.steal_pct is None:
            continue
        if vm.cpu_pct >= BUSY_PCT or vm.key in cpu_pcts or vm.key in disturbed:
            was = usual_cpu(baselines, frame, vm) or UsualCpu(vm.cpu_pct, vm.steal_pct)
            step = 0 if vm.key in disturbed else weight
            cpu_pcts[vm.key] = was.cpu_pct + (vm.cpu_pct - was.cpu_pct) * step
            steal_pcts[vm.key] = was.steal_pct + (vm.steal_pct - was.steal_pct) * step
    return replace(baselines, cpu_pcts=cpu_pcts, steal_pcts=steal_pcts)


def _without_ended_vms(baselines: Baselines, frame: Frame) -> Baselines:
    if (found := frame.sample.reading(VMS).data) is None:
        return baselines
    vms = found.vms
    ended: set[DiskKey] = {key for key in baselines.stores if key[0] not in vms}
    if not ended and vms.keys() >= baselines.cpu_pcts.keys():
        return baselines
    return replace(
        baselines,
        latencies={k: each for k, each in baselines.latencies.items() if k not in ended},
        disk_loads={k: each for k, each in baselines.disk_loads.items() if k not in ended},
        stores={k: each for k, each in baselines.stores.items() if k not in ended},
        cpu_pcts={k: each for k, each in baselines.cpu_pcts.items() if k in vms},
        steal_pcts={k: each for k, each in baselines.steal_pcts.items() if k in vms},
    )
