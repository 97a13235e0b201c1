"""Rules for host block devices that are slow or saturated, and for who causes the load."""

from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.disks import slow_down
from vmtop.diagnosis.advice.writers import pause_writer
from vmtop.diagnosis.storage import senders
from vmtop.diagnosis.storage.latency import (
    NEW_LOAD,
    NO_RISE,
    Latencies,
    delivers,
    load_rise,
)
from vmtop.diagnosis.storage.senders import DOMINANT_PCT, Load
from vmtop.diagnosis.wording import ms, others, pct, quote, rate, size
from vmtop.model.events import INFO
from vmtop.model.findings import USUALLY, Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.model.storage.drives import DriveRow
from vmtop.model.stores import local
from vmtop.sample.disks import DISKSTATS

BUSY_PCT = 85  # A device that is sometimes idle has no lasting queue.
LEAST_DEPTH = 0.25  # A leaked in-flight count makes a device 100% busy with no queue at all.
NOTICED_MS = 1  # Lower latency is never reported, however far it has risen.
SLOW_MS = 10  # One seek of a spinning disk. A neighbour that causes this is always reported.
SATURATED_MS = 20  # Below this, a guest's own deep queue can explain the latency.
VERY_SLOW_MS = 100  # Reported even on a device that is often idle.
# The device must explain this share of the guest's wait. It may see a write and its flush as two.
EXPLAINS_SHARE = 0.3
NOTICED_RISE = 3  # Below SLOW_MS, a neighbour is reported only with this multiple of the usual.


def wait_ms(drive: DriveRow) -> float:
    return max(drive.await_ms or 0, drive.flush_await_ms or 0)


def waits(drive: DriveRow) -> str:
    """A sentence about the disk's slowest kind of request."""
    times = {
        "read": drive.read_await_ms,
        "write": drive.write_await_ms,
        "flush": drive.flush_await_ms,
    }
    sort = max(times, key=lambda sort: times[sort] or 0)
    return f"{drive.vm} waits {ms(times[sort])} per {sort}{USUALLY}."


def lost_share(drive: DriveRow) -> float:
    return min(wait_ms(drive) * ((drive.ios_per_s or 0) + (drive.flushes_per_s or 0)) / 1000, 1)


def drives_on(frame: Frame, disk: DiskRow) -> list[DriveRow]:
    """The VM disks on the device. A disk whose image is unknown counts if its VM uses the
    device."""
    keys = {r.key for r in frame.vm_storage if disk.name in r.device_names or not r.file}
    users = set(disk.vm_keys)
    return [drive for drive in frame.vm_disks if drive.key in keys and drive.key[0] in users]


def _timed_on_the_host(frame: Frame, disk: DiskRow, drives: Sequence[DriveRow]) -> list[DriveRow]:
    """Substitute rows for VMs without QEMU's counters: from their traced requests, or else from a
    device that they are known to wait for."""
    mute = {vm.key for vm in frame.vms if not vm.has_qemu_io}
    keys = {drive.key[0]: drive.key for drive in reversed(drives)}  # It may be any of its disks.
    rows = [
        DriveRow(
            keys.get(user.key[0], user.key),
            user.name,
            disk.name,
            None,
            None,
            user.ios_per_s,
            await_ms=waited_ms,
        )
        for user in frame.disk_users
        if user.device == disk.name and user.key[0] in mute
        if (waited_ms := (user.queue_ms or 0) + (user.device_ms or 0))
    ]
    untraced = mute - {row.key[0] for row in rows}
    for drive in (drive for drive in drives if drive.key[0] in untraced):
        if own := _own_device(frame, drive):
            load = {"ios_per_s": own.ios_per_s, "bytes_per_s": local.bytes_per_s(own)}
            written = own.write_bytes_per_s
            rows.append(replace(drive, await_ms=own.await_ms, write_bytes_per_s=written, **load))
        elif drive.ios_per_s and drive.is_direct:  # Its cgroup counts requests, but no times.
            rows.append(replace(drive, await_ms=disk.await_ms))
    return rows


def _own_device(frame: Frame, drive: DriveRow) -> DiskRow | None:
    """The block device that is this disk, if no other VM uses it."""
    row = next(row for row in frame.vm_storage if row.key == drive.key)
    names = () if row.mount or row.read_only else row.device_names[:1]
    return next((d for d in frame.disks if d.name in names and len(d.vm_keys) == 1), None)


def kernel_log_of(disk: DiskRow) -> str:
    return f"dmesg --ctime | grep -w -- {quote(disk.name)}"


def describe(disk: DiskRow) -> str:
    return (
        f"{disk.name}: {pct(disk.util_pct)} busy, {rate(disk.ios_per_s)} IOPS, "
        f"await {ms(disk.await_ms)}, queue {disk.queue_depth or 0:.1f}, {disk.in_flight} in flight"
    )


def describe_drive(drive: DriveRow) -> str:
    return f"{drive.vm} {drive.name}: {rate(drive.ios_per_s)} IOPS, await {ms(drive.await_ms)}"


def is_busy(disk: DiskRow) -> bool:
    if (disk.util_pct or 0) < BUSY_PCT:
        return False
    requests = (
        (disk.ios_per_s, disk.await_ms),
        (disk.discards_per_s, disk.discard_await_ms),
        (disk.flushes_per_s, disk.flush_await_ms),
    )
    depth = sum((per_s or 0) * (each_ms or 0) for per_s, each_ms in requests) / 1000
    return not disk.in_flight or depth >= LEAST_DEPTH


def slow_devices(latencies: Latencies, held: Container[object]) -> Iterator[Symptom]:
    """A multipath device and its paths, or the members of an array or pool, give one symptom.

    `held` has the keys of the VM disks that something else holds back.
    """
    by_whole: dict[str, list[tuple[DiskRow, Symptom]]] = {}
    slow = list(_slow_devices(latencies, held))
    names, stats = {disk.name for disk, _ in slow}, latencies.frame.spans.latest(DISKSTATS)
    for disk, symptom in slow:
        # A zvol is slow on its own if ZFS throttles it. If its pool's disks are, they explain it.
        below = with_all_below(stats.devices if stats else {}, (disk.below or "").split(","))
        if disk.kind != "zvol" or names.isdisjoint(below):
            by_whole.setdefault(disk.member_of or disk.name, []).append((disk, symptom))
    for name, found in by_whole.items():
        _, symptom = max(
            found,
            key=lambda each: (bool(each[1].culprit), each[0].name == name, each[0].await_ms or 0),
        )
        yield symptom._replace(cause=f"device {name}")


def _slow_devices(
    latencies: Latencies, held: Container[object]
) -> Iterator[tuple[DiskRow, Symptom]]:
    frame = latencies.frame
    for disk in frame.disks:
        busy, await_ms = is_busy(disk), disk.await_ms or 0
        passes_on = disk.kind in ("partition", "dm", "md") and disk.sampled is None
        passes_on &= not disk.is_multipath
        if passes_on or not disk.vm_keys or await_ms < (NOTICED_MS if busy else VERY_SLOW_MS):
            continue
        drives = drives_on(frame, disk)
        substitutes = _timed_on_the_host(frame, disk, drives)
        timed = [d for d in drives if not d.is_from_host] + substitutes
        drives = [next((s for s in substitutes if s.key == d.key and s.file), d) for d in drives]
        slow = [
            d
            for d in timed
            if NOTICED_MS <= wait_ms(d) <= _worst_ms(frame, disk, d) / EXPLAINS_SHARE
            if d.key not in held
        ]
        if not slow:
            continue
        slow.sort(key=wait_ms, reverse=True)
        loads = senders.on_device(frame, disk, drives)
        loads, hogs = senders.neighbours(loads, latencies, slow, disk)
        victims = [d for d in slow if senders.are_smaller(d.key[0], loads, hogs)]
        if busy and victims:
            if victims := [d for d in victims if _is_harmed(d, latencies, hogs)]:
                yield disk, _neighbour(frame, disk, victims, loads, hogs)
        elif wait_ms(slow[0]) >= SATURATED_MS:
            slow = [d for d in slow if wait_ms(d) >= SLOW_MS]
            is_own = busy and _is_own_doing(slow, loads, latencies)
            is_loaded = busy and (is_own or not _has_slowed_by_itself(disk, slow[0], latencies))
            symptom = _saturated(disk, slow, loads, is_loaded)
            yield disk, symptom._replace(severity=INFO) if is_own else symptom


def _is_harmed(drive: DriveRow, latencies: Latencies, hogs: Sequence[Load]) -> bool:
    """A neighbour that adds load without slowing anyone is no finding."""
    latency = latencies.by_disk.get(drive.key)
    rise = latency.rise if latency else None
    if wait_ms(drive) < SLOW_MS:
        return (rise or 0) >= NOTICED_RISE
    is_as_before = latency is not None and latency.is_watched and (rise or NO_RISE) < NO_RISE
    # If the load has not risen either, the earlier latency was trouble too.
    return not (is_as_before and any(load.is_new is not False for load in hogs))


def _is_own_doing(slow: Sequence[DriveRow], loads: Sequence[Load], latencies: Latencies) -> bool:
    """Whether one VM is busy on the device and waits for its own requests, and no other waits."""
    top = next(iter(senders.hogs(loads, False)), None)
    if top is None or any(drive.key[0] != top.key for drive in slow):
        return False
    latency = latencies.by_disk.get(slow[0].key)
    if latency is None:
        return wait_ms(slow[0]) < VERY_SLOW_MS or delivers(slow[0].ios_per_s, slow[0].bytes_per_s)
    if latency.is_own_load:
        return True
    has_device_slowed = latencies.has_slowed(slow[0]) and not top.is_new
    return not has_device_slowed and wait_ms(slow[0]) < VERY_SLOW_MS


def _has_slowed_by_itself(disk: DiskRow, drive: DriveRow, latencies: Latencies) -> bool:
    """A device that has become slow is always busy too, under a load that it used to bear."""
    usual = latencies.baselines.device_loads.get(disk.name)
    rise = load_rise(disk.ios_per_s or 0, local.bytes_per_s(disk) or 0, usual)
    return latencies.has_slowed(drive) and (rise or NEW_LOAD) < NEW_LOAD


def _worst_ms(frame: Frame, disk: DiskRow, drive: DriveRow) -> float:
    own = (u for u in frame.disk_users if u.key == (drive.key[0], disk.name))
    times = (disk.read_await_ms, disk.write_await_ms, disk.flush_await_ms)
    return max([*((u.queue_ms or 0) + (u.device_ms or 0) for u in own), *(t or 0 for t in times)])


def _evidence(disk: DiskRow, victims: list[DriveRow], loads: list[Load]) -> tuple[str, ...]:
    largest = sorted(loads, key=lambda load: -load.pct)[:3]
    return (*map(describe_drive, victims[:3]), describe(disk), *map(str, largest))


def _names(drives: list[DriveRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(drive.vm for drive in drives))


def _opening(drive: DriveRow) -> str:
    known = drive.read_await_ms or drive.write_await_ms or drive.flush_await_ms
    return waits(drive) if known else f"{drive.vm} waits {ms(drive.await_ms)} per request."


def advice_on_neighbour(frame: Frame, hog: Load, disk: DiskRow | None) -> Advice:
    if hog.writer:
        return pause_writer(hog.writer)
    drives = drives_on(frame, disk) if disk else frame.vm_disks
    own = (drive for drive in drives if drive.key[0] == hog.key)
    busiest = max(own, key=lambda drive: drive.bytes_per_s or 0, default=None)
    return slow_down(frame, hog.name, busiest, disk)


def _neighbour(
    frame: Frame, disk: DiskRow, victims: list[DriveRow], loads: list[Load], hogs: list[Load]
) -> Symptom:
    worst, advice = victims[0], advice_on_neighbour(frame, hogs[0], disk)
    return (
        Symptom(
            kind="disk-neighbour",
            cause=f"device {disk.name}",
            severity=wording.severity(wait_ms(worst) >= SATURATED_MS),
            harm=lost_share(worst),
            victims=_names(victims),
            culprit=None,
            summary=f"{_opening(worst)} {disk.name} is saturated, and {senders.blame(hogs)}."
            + others(_names(victims)),
            evidence=_evidence(disk, victims, loads),
            disk=worst.key,
        )
        .blaming([load.name for load in hogs])
        .advised(advice)
    )


def _saturated(disk: DiskRow, victims: list[DriveRow], loads: list[Load], busy: bool) -> Symptom:
    worst, size_per_s = victims[0], local.bytes_per_s(disk) or 0
    state = (
        f"is saturated at {rate(disk.ios_per_s)} IOPS and {size(size_per_s)}/s"
        if busy
        else "is slow"
    )
    if loads and loads[0].pct >= DOMINANT_PCT and not loads[0].carried:
        who = (
            ""
            if not busy
            else " by its own load"
            if loads[0].key == worst.key[0]
            else f", mostly by {loads[0].name}"
        )
    elif sum(load.pct for load in loads if load.carried) >= DOMINANT_PCT:
        who = "; kernel threads send most of its load for others"
    elif any(load.source.startswith(("bpf", "ftrace")) for load in loads):
        who = "; no one sender stands out"
    else:
        who = "; by whom is unknown, and bpf or ftrace would tell"
    return Symptom(
        kind="disk-saturated",
        cause=f"device {disk.name}",
        severity=wording.severity(wait_ms(worst) >= VERY_SLOW_MS),
        harm=lost_share(worst),
        victims=_names(victims),
        culprit=None,
        summary=f"{_opening(worst)} {disk.name} {state}{who}.{others(_names(victims))}",
        evidence=_evidence(disk, victims, loads),
        advice="The device is the bottleneck. Look for errors or a rebuild, or spread the load.",
        command=kernel_log_of(disk),
        disk=worst.key,
    )
