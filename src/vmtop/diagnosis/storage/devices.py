"""Rules for host block devices that are slow or saturated, and for who causes the load."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.wording import ms, others, pct, quote, rate, size
from vmtop.model.findings import USUALLY, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.model.storage.drives import DriveRow
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.labels import identity

BUSY_PCT = 85  # A device that is sometimes idle has no lasting queue.
LEAST_DEPTH = 0.25  # A leaked in-flight count makes a device 100% busy with no queue at all.
NOTICED_MS = 1  # Lower latency is never reported, however far it has risen.
SLOW_MS = 10  # One seek of a spinning disk. A neighbour that causes this is always reported.
SATURATED_MS = 20  # Below this, a guest's own deep queue can explain the latency.
VERY_SLOW_MS = 100  # Reported even on a device that is often idle.
# The device must explain this share of the guest's wait. It may see a write and its flush as two.
EXPLAINS_SHARE = 0.3
DOMINANT_PCT = 60  # Of the mean of a sender's shares of requests and bytes; either can saturate.
_RESYNC = re.compile(r"(md\d+)_(resync|reshape|recover\w*)")


class Load(NamedTuple):
    name: str
    ios_pct: float
    bytes_pct: float
    source: str
    carried: bool = False  # Sent by a kernel thread on behalf of unknown senders.

    @property
    def key(self) -> str:
        return identity(self.name)

    @property
    def pct(self) -> float:
        return (self.ios_pct + self.bytes_pct) / 2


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


def _traced_drives(frame: Frame, disk: DiskRow) -> list[DriveRow]:
    """Substitute rows for VMs without disk counters, from their traced requests on the host."""
    mute = {vm.key for vm in frame.vms if not vm.has_qemu_io}
    return [
        DriveRow(user.key, user.name, disk.name, None, None, user.ios_per_s, await_ms=waited_ms)
        for user in frame.disk_users
        if user.device == disk.name and user.key[0] in mute
        if (waited_ms := (user.queue_ms or 0) + (user.device_ms or 0))
    ]


def _loads(frame: Frame, disk: DiskRow, drives: list[DriveRow]) -> list[Load]:
    """The senders on a device, largest first and kernel threads last.

    QEMU's counters are used for load that is not traced, or that a kernel thread sends.
    """
    traced = [
        Load(u.name, u.ios_pct or 0, u.bytes_pct or 0, u.source, is_carrier(u.name))
        for u in frame.disk_users
        if u.device == disk.name
    ]
    loads = {load.key: load for load in traced if not load.carried}
    carried = [load for load in traced if load.carried]
    unknown = carried or not traced
    # A guest's I/O is spread over all members of an array, so its share is that of the array.
    disk = next((d for d in frame.disks if d.name == disk.member_of and d.ios_per_s), disk)
    size_per_s = (disk.read_bytes_per_s or 0) + (disk.write_bytes_per_s or 0)
    ios_per_s = disk.ios_per_s or 1
    if disk.pool and size_per_s:  # Each of a pool's disks may get only a part of the VMs' I/O.
        size_per_s = max(size_per_s, sum(drive.bytes_per_s or 0 for drive in drives))
        ios_per_s = max(ios_per_s, sum(drive.ios_per_s or 0 for drive in drives))
    for drive in drives if unknown and size_per_s else ():
        direct = drive.is_direct
        sent = (drive.bytes_per_s if direct else drive.write_bytes_per_s) or 0
        bytes_pct = min(100 * sent / size_per_s, 100)
        ios_pct = min(100 * (drive.ios_per_s or 0) / ios_per_s, 100) if direct else bytes_pct
        source = f"{drive.source} figures" if drive.is_from_host else "QEMU's figures"
        load = Load(drive.vm, ios_pct, bytes_pct, source)
        loads[load.key] = max(loads.get(load.key, load), load, key=lambda each: each.pct)
    return sorted((*loads.values(), *carried), key=lambda load: (load.carried, -load.pct))


def _dominant(loads: list[Load]) -> Load | None:
    return next((top for top in loads[:1] if top.pct >= DOMINANT_PCT and not top.carried), None)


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


def slow_devices(frame: Frame) -> Iterator[Symptom]:
    """A multipath device and its paths, or the members of an array or pool, give one symptom."""
    by_whole: dict[str, list[tuple[DiskRow, Symptom]]] = {}
    slow = list(_slow_devices(frame))
    names, stats = {disk.name for disk, _ in slow}, frame.spans.latest(DISKSTATS)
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


def _slow_devices(frame: Frame) -> Iterator[tuple[DiskRow, Symptom]]:
    for disk in frame.disks:
        busy, await_ms = is_busy(disk), disk.await_ms or 0
        passes_on = disk.kind in ("partition", "dm", "md") and disk.sampled is None
        passes_on &= not disk.is_multipath
        if passes_on or not disk.vm_keys or await_ms < (NOTICED_MS if busy else VERY_SLOW_MS):
            continue
        drives = drives_on(frame, disk)
        timed = [d for d in drives if not d.is_from_host] + _traced_drives(frame, disk)
        slow = [
            d
            for d in timed
            if NOTICED_MS <= wait_ms(d) <= _worst_ms(frame, disk, d) / EXPLAINS_SHARE
        ]
        slow.sort(key=wait_ms, reverse=True)
        loads = _loads(frame, disk, drives)
        shares = {load.key: load.pct for load in loads}
        # The sender that causes the load often has the worst latency itself.
        top = _dominant(loads) if busy else None
        if top and (victims := [d for d in slow if shares.get(d.key[0], 0) < top.pct / 2]):
            yield disk, _neighbour(frame, disk, victims, loads)
        elif slow and wait_ms(slow[0]) >= SATURATED_MS:
            yield disk, _saturated(disk, [d for d in slow if wait_ms(d) >= SLOW_MS], loads, busy)


def _worst_ms(frame: Frame, disk: DiskRow, drive: DriveRow) -> float:
    own = (u for u in frame.disk_users if u.key == (drive.key[0], disk.name))
    times = (disk.read_await_ms, disk.write_await_ms, disk.flush_await_ms)
    return max([*((u.queue_ms or 0) + (u.device_ms or 0) for u in own), *(t or 0 for t in times)])


def _evidence(disk: DiskRow, victims: list[DriveRow], loads: list[Load]) -> tuple[str, ...]:
    senders = (
        f"{load.name} sends {pct(load.ios_pct)} of its requests and {pct(load.bytes_pct)} of its bytes"
        f"{' on behalf of others' * load.carried}, by {load.source}"
        for load in sorted(loads, key=lambda load: -load.pct)[:3]
    )
    return (*map(describe_drive, victims[:3]), describe(disk), *senders)


def _names(drives: list[DriveRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(drive.vm for drive in drives))


def _opening(drive: DriveRow) -> str:
    known = drive.read_await_ms or drive.write_await_ms or drive.flush_await_ms
    return waits(drive) if known else f"{drive.vm} waits {ms(drive.await_ms)} per request."


def _neighbour(frame: Frame, disk: DiskRow, victims: list[DriveRow], loads: list[Load]) -> Symptom:
    worst, top = victims[0], loads[0]
    share, what = max((top.ios_pct, "requests"), (top.bytes_pct, "bytes"))
    own = next((drive for drive in drives_on(frame, disk) if drive.key[0] == top.key), None)
    limit = own and f"{quote(own.name)} --live --total-bytes-sec {(own.bytes_per_s or 0) / 4:.0f}"
    command = wording.virsh(frame.vm_of(top.name), "blkdeviotune", limit) if limit else ""
    advice = f"Slow {top.name} down, or move it to another device."
    if resync := _RESYNC.fullmatch(top.key):
        advice = f"Lower the speed at which {resync[1]} is rebuilt or checked."
        command = f"echo 10000 > /sys/block/{resync[1]}/md/sync_speed_max"
    return Symptom(
        kind="disk-neighbour",
        cause=f"device {disk.name}",
        severity=wording.severity(wait_ms(worst) >= SATURATED_MS),
        harm=lost_share(worst),
        victims=_names(victims),
        culprit=top.name,
        summary=f"{_opening(worst)} {disk.name} is saturated, and {top.name} sends {pct(share)} of its {what}."
        + others(_names(victims)),
        evidence=_evidence(disk, victims, loads),
        advice=advice
        + ("" if command else " ionice helps only under the bfq or mq-deadline scheduler."),
        command=command or f"ionice -c 3 -p {wording.threads_of(frame, top.name)}",
        figure=("vm_disks", worst.key, "await_ms"),
        needs_a_rise=wait_ms(worst) < SLOW_MS,
        load=("disks", disk.key, "ios_per_s"),
    )


def _saturated(disk: DiskRow, victims: list[DriveRow], loads: list[Load], busy: bool) -> Symptom:
    worst, size_per_s = victims[0], (disk.read_bytes_per_s or 0) + (disk.write_bytes_per_s or 0)
    state = (
        f"is saturated at {rate(disk.ios_per_s)} IOPS and {size(size_per_s)}/s"
        if busy
        else "is slow"
    )
    if _dominant(loads):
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
        command=f"dmesg --ctime | grep -w -- {quote(disk.name)}",
        figure=("vm_disks", worst.key, "await_ms"),
    )
