"""Rules for the host's block devices: one that hangs, one that is full of work, and whose work."""

from collections.abc import Iterator
from typing import NamedTuple

from vmtop.diagnosis import words
from vmtop.diagnosis.words import ms, others, pct, quote, rate, size
from vmtop.model.disks import DiskRow
from vmtop.model.drives import DriveRow
from vmtop.model.events import CRITICAL
from vmtop.model.findings import USUALLY, Symptom
from vmtop.model.frame import Frame

BUSY_PCT = 85  # A device with idle moments has no queue that lasts.
NOTICED_MS = 1  # Below this nobody is paged, whatever it used to be.
SLOW_MS = 10  # A seek of a spinning disk: slow on anything, when a neighbour causes it.
SATURATED_MS = 20  # A guest's own deep queue may take this long on a healthy device.
VERY_SLOW_MS = 100  # Trouble even on a device that is often idle.
# The device must explain this share of the guest's wait. It may see a write and its flush as two.
EXPLAINS_SHARE = 0.3
DOMINANT_PCT = 60  # The mean of its shares of requests and of bytes: either can saturate.
WRITEBACK = "kworker"  # It writes for everyone, so it is nobody's culprit.


class Load(NamedTuple):
    name: str
    ios_pct: float
    bytes_pct: float
    source: str

    @property
    def pct(self) -> float:
        return (self.ios_pct + self.bytes_pct) / 2


def wait_ms(drive: DriveRow) -> float:
    return max(drive.await_ms or 0, drive.flush_await_ms or 0)


def waits(drive: DriveRow) -> str:
    """Of its slowest sort of request."""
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
    """Also one whose image is not known, if its VM has something on the device."""
    keys = {r.key for r in frame.vm_storage if disk.name in r.device_names or not r.file}
    users = set(disk.vm_keys)
    return [drive for drive in frame.vm_disks if drive.key in keys and drive.key[0] in users]


def _traced_drives(frame: Frame, disk: DiskRow) -> list[DriveRow]:
    """For VMs that have no monitor, their requests on the host stand in."""
    mute = {vm.key for vm in frame.vms if vm.ios_per_s is None}
    return [
        DriveRow(user.key, user.name, disk.name, None, None, user.ios_per_s, await_ms=waited_ms)
        for user in frame.disk_users
        if user.device == disk.name and user.key[0] in mute
        if (waited_ms := (user.queue_ms or 0) + (user.device_ms or 0))
    ]


def _loads(frame: Frame, disk: DiskRow, drives: list[DriveRow]) -> list[Load]:
    """Largest first. QEMU's figures stand in for what is not traced, or is written back later."""
    loads = {
        user.name: Load(user.name, user.ios_pct or 0, user.bytes_pct or 0, user.source)
        for user in frame.disk_users
        if user.device == disk.name
    }
    unknown = loads.pop(WRITEBACK, None) or (None if loads else Load("", 100, 100, ""))
    size_per_s = (disk.read_bytes_per_s or 0) + (disk.write_bytes_per_s or 0)
    for drive in drives if unknown and size_per_s else ():
        direct = drive.is_direct
        sent = (drive.bytes_per_s if direct else drive.write_bytes_per_s) or 0
        bytes_pct = min(100 * sent / size_per_s, 100)
        ios_pct = (
            min(100 * (drive.ios_per_s or 0) / (disk.ios_per_s or 1), 100) if direct else bytes_pct
        )
        load = Load(drive.vm, ios_pct, bytes_pct, "QEMU's figures")
        loads[drive.vm] = max(loads.get(drive.vm, load), load, key=lambda each: each.pct)
    return sorted(loads.values(), key=lambda load: -load.pct)


def describe(disk: DiskRow) -> str:
    return (
        f"{disk.name}: {pct(disk.util_pct)} busy, {rate(disk.ios_per_s)} IOPS, "
        f"await {ms(disk.await_ms)}, queue {disk.queue_depth or 0:.1f}, {disk.in_flight} in flight"
    )


def describe_drive(drive: DriveRow) -> str:
    return f"{drive.vm} {drive.name}: {rate(drive.ios_per_s)} IOPS, await {ms(drive.await_ms)}"


def slow_devices(frame: Frame) -> Iterator[Symptom]:
    for disk in frame.disks:
        busy, await_ms = (disk.util_pct or 0) >= BUSY_PCT, disk.await_ms or 0
        passes_on = disk.kind in ("partition", "dm", "md") and disk.sampled is None
        if passes_on or not disk.vm_keys or await_ms < (NOTICED_MS if busy else VERY_SLOW_MS):
            continue
        drives = drives_on(frame, disk) + _traced_drives(frame, disk)
        slow = [
            d
            for d in drives
            if NOTICED_MS <= wait_ms(d) <= _worst_ms(frame, disk, d) / EXPLAINS_SHARE
        ]
        slow.sort(key=wait_ms, reverse=True)
        loads = _loads(frame, disk, drives)
        shares = {load.name: load.pct for load in loads}
        # The one that causes it often has the worst latency of all.
        top = loads[0] if busy and loads and loads[0].pct >= DOMINANT_PCT else None
        if top and (victims := [d for d in slow if shares.get(d.vm, 0) < top.pct / 2]):
            yield _neighbour(frame, disk, victims, loads)
        elif slow and wait_ms(slow[0]) >= SATURATED_MS:
            yield _saturated(disk, [d for d in slow if wait_ms(d) >= SLOW_MS], loads, busy)


def _worst_ms(frame: Frame, disk: DiskRow, drive: DriveRow) -> float:
    own = (u for u in frame.disk_users if u.key == (drive.key[0], disk.name))
    times = (disk.read_await_ms, disk.write_await_ms, disk.flush_await_ms)
    return max([*((u.queue_ms or 0) + (u.device_ms or 0) for u in own), *(t or 0 for t in times)])


def _evidence(disk: DiskRow, victims: list[DriveRow], loads: list[Load]) -> tuple[str, ...]:
    senders = (
        f"{load.name} sends {pct(load.ios_pct)} of its requests and {pct(load.bytes_pct)} of its bytes, by {load.source}"
        for load in loads[:3]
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
    own = next((drive for drive in drives_on(frame, disk) if drive.vm == top.name), None)
    limit = own and f"{quote(own.name)} --live --total-bytes-sec {(own.bytes_per_s or 0) / 4:.0f}"
    command = words.virsh(words.vm_named(frame, top.name), "blkdeviotune", limit) if limit else ""
    return Symptom(
        kind="disk-neighbour",
        cause=f"device {disk.name}",
        severity=words.severity(wait_ms(worst) >= SATURATED_MS),
        harm=lost_share(worst),
        victims=_names(victims),
        culprit=top.name,
        summary=f"{_opening(worst)} {disk.name} is saturated, and {top.name} sends {pct(share)} of its {what}."
        + others(_names(victims)),
        evidence=_evidence(disk, victims, loads),
        advice=f"Slow {top.name} down, or move it to another device."
        + ("" if command else " ionice helps only under the bfq or mq-deadline scheduler."),
        command=command or f"ionice -c 3 -p {words.threads_of(frame, top.name)}",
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
    if loads and loads[0].pct >= DOMINANT_PCT:
        who = (
            ""
            if not busy
            else " by its own load"
            if loads[0].name == worst.vm
            else f", mostly by {loads[0].name}"
        )
    elif any(load.source.startswith(("bpf", "ftrace")) for load in loads):
        who = "; no one sender stands out"
    else:
        who = "; by whom is unknown, and bpf or ftrace would tell"
    return Symptom(
        kind="disk-saturated",
        cause=f"device {disk.name}",
        severity=words.severity(wait_ms(worst) >= VERY_SLOW_MS),
        harm=lost_share(worst),
        victims=_names(victims),
        culprit=None,
        summary=f"{_opening(worst)} {disk.name} {state}{who}.{others(_names(victims))}",
        evidence=_evidence(disk, victims, loads),
        advice="The device is the bottleneck. Look for errors or a rebuild, or spread the load.",
        command=f"dmesg --ctime | grep -w -- {quote(disk.name)}",
        figure=("vm_disks", worst.key, "await_ms"),
    )


def stalled_storage(frame: Frame) -> Iterator[Symptom]:
    """It looks idle: nothing completes, so there is no latency to see."""
    stuck = {
        d.name: d
        for d in frame.disks
        if d.vm_keys and d.in_flight and d.ios_per_s == 0 and not d.flushes_per_s
    }
    explained = set[str]()
    for disk in stuck.values():
        users = set(disk.vm_keys)
        vms = [vm for vm in frame.vms if vm.key in users]
        if vms and stuck.keys().isdisjoint(
            (disk.below or "").split(",")
        ):  # The lowest is the cause.
            names = [
                vm.name
                for vm in sorted(vms, key=lambda vm: (bool(vm.ios_per_s), not vm.blocked_in))
            ]
            what = f"{disk.name} has {disk.in_flight} in flight and completes none"
            explained.update(names)
            yield _stalled(
                f"device {disk.name}", names, what, describe(disk), "dmesg --ctime | tail -n 30"
            )
    for volume in (volume for volume in frame.volumes if volume.hung):
        names = list(dict.fromkeys(row.vm for row in frame.vm_storage if row.volume == volume.key))
        if names and explained.isdisjoint(names):
            what, mount = f"{volume.mount} does not answer", quote(volume.mount or "")
            explained.update(names)
            yield _stalled(
                f"volume {volume.key}",
                names,
                what,
                f"{what}; it is {volume.filesystem}",
                f"grep -F -- {mount} /proc/mounts",
            )
    for vm in frame.vms:
        idle = vm.ios_per_s == 0 or vm.monitor_status == "stale"
        if vm.blocked_in and idle and not vm.major_faults_per_s and vm.name not in explained:
            what, fact = (
                f"its I/O is blocked in {vm.blocked_in}",
                "No device hangs; a frozen filesystem does this",
            )
            yield _stalled(
                f"blocked {vm.blocked_in}",
                [vm.name],
                what,
                fact,
                f"cat /proc/{vm.pid}/task/*/stack",
            )


def _stalled(cause: str, names: list[str], what: str, fact: str, command: str) -> Symptom:
    summary = f"The storage of {names[0]} hangs: {what}.{others(names)}"
    advice = "Find out why the storage does not answer. Killing the VM will not help."
    return Symptom(
        "disk-stalled", cause, CRITICAL, 1, tuple(names), None, summary, (fact,), advice, command
    )
