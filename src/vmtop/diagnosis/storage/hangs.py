"""Rules for storage that hangs. It looks idle: nothing completes, so there is no latency to see.

The evidence is a device with stuck requests, a filesystem that does not answer, or blocked threads.
Only a VM that is seen to wait is a victim.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis.storage import floods
from vmtop.diagnosis.storage.devices import describe, is_busy
from vmtop.diagnosis.vms.blocked_threads import is_held_by_memory, waits_for_storage
from vmtop.diagnosis.wording import others, quote
from vmtop.formatting import name_some
from vmtop.model.events import CRITICAL
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow, with_all_below
from vmtop.model.storage.drive_setup import StorageRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import STALE
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.monitor import SILENCES

BLOCKED = "blocked"  # The prefix of the cause of a hang that shows only in threads.
# Without QEMU's counters, a thread must have been blocked this long. Every request blocks briefly.
BLOCKED_S = 2
BLOCKED_ON_A_BUSY_DEVICE_S = 30  # The kernel's own timeout for a request.
# In-flight counts leak one at a time, so this many from the start are taken as real.
UNLIKELY_LEAK = 4
NO_DEVICE = "No device is seen to hang; a frozen filesystem or a silent server does this"
_ADVICE = "Find out why the storage does not answer. Killing the VM will not help."


class _Users(NamedTuple):
    """The VMs that have an image on hung storage."""

    waiting: list[VmRow]
    unknown: list[VmRow]  # Their asynchronous requests would block no thread.
    idle: list[VmRow]


def stalled_storage(frame: Frame) -> Iterator[Symptom]:
    explained, devices = set[str](), _hung_devices(frame)
    for name, disks in _by_cause(frame, devices).items():
        users = _device_users(frame, disks)
        if any(users):
            explained.update(vm.key for vm in users.waiting)
            yield _hung_device(name, disks, users)
    for volume in (volume for volume in frame.volumes if volume.hung):
        rows = [row for row in frame.vm_storage if row.volume == volume.key]
        users = _sorted_users(frame, rows, set())
        waiting = {vm.key for vm in users.waiting}
        on_a_hung_device = any(name in devices for row in rows for name in row.device_names)
        if any(users) and not on_a_hung_device and not (waiting and waiting <= explained):
            explained |= waiting
            what = f"{volume.mount} does not answer"
            command = f"grep -F -- {quote(volume.mount or '')} /proc/mounts"
            facts = [f"{what}; it is {volume.filesystem}"]
            yield _symptom(f"volume {volume.key}", what, users, users.waiting, facts, command)
    yield from _blocked_vms(frame, explained)


def _completes_nothing(disk: DiskRow) -> bool:
    return disk.ios_per_s == 0 and not (disk.flushes_per_s or disk.discards_per_s)


def _hung_devices(frame: Frame) -> dict[str, DiskRow]:
    """The devices that hang. An in-flight count alone is no proof, because the kernel can leak
    one."""
    quiet = [d for d in frame.disks if d.vm_keys and d.in_flight and _completes_nothing(d)]
    blocked = {vm.key for vm in frame.vms if _is_blocked(vm, for_s=0)} if quiet else set()

    def hangs(disk: DiskRow) -> bool:
        if disk.stuck is not None:
            return disk.stuck
        many = disk.in_flight >= UNLIKELY_LEAK and bool(disk.util_pct)
        return many or not blocked.isdisjoint(disk.vm_keys)

    return {
        disk.name: disk for disk in quiet if hangs(disk) and not _passes_discards_on(frame, disk)
    }


def _passes_discards_on(frame: Frame, disk: DiskRow) -> bool:
    """Whether the devices below are completing the pieces of one large discard."""
    stats = frame.spans.of(DISKSTATS)
    below = set(with_all_below(stats.after.devices, [disk.name])) if stats else set()
    return disk.kind != "loop" and any(d.discards_per_s for d in frame.disks if d.name in below)


def _by_cause(frame: Frame, hung: dict[str, DiskRow]) -> dict[str, list[DiskRow]]:
    """Groups the lowest hung devices by cause. The paths or members of one device are one cause."""
    causes: dict[str, list[DiskRow]] = {}
    for disk in hung.values():
        if hung.keys().isdisjoint((disk.below or "").split(",")):
            causes.setdefault(disk.member_of or disk.name, []).append(disk)
    for whole in (disk for disk in frame.disks if disk.name in causes and disk.is_multipath):
        if whole.name in hung:
            causes[whole.name] = [whole]
    return causes


def _is_blocked(vm: VmRow, for_s: float) -> bool:
    if not (vm.has_disks and waits_for_storage(vm)):
        return False
    if vm.blocked_s is not None and vm.blocked_s >= for_s:
        return True
    return vm.ios_per_s == 0 or vm.monitor_status == STALE


def _device_users(frame: Frame, disks: list[DiskRow]) -> _Users:
    names, keys = {d.name for d in disks}, {key for d in disks for key in d.vm_keys}
    blocked = {vm.key for vm in frame.vms if _is_blocked(vm, for_s=0)}
    # A backing file, or an image whose place is not known, shows only among the VM's open files.
    rows = [
        row
        for row in frame.vm_storage
        if row.key[0] in keys
        if names & set(row.device_names) or not row.device_names or row.key[0] in blocked
    ]
    # If only one VM uses a device, such as a logical volume, its requests are that VM's.
    private = {
        d.name
        for d in frame.disks
        if len(d.vm_keys) == 1 and d.in_flight and d.stuck is not False and _completes_nothing(d)
    }
    waiting = {r.key[0] for r in rows if not r.mount and private & set(r.device_names[:1])}
    if last_ns := max(disk.completed_ns or 0 for disk in disks):
        waiting |= {vm.key for vm in frame.vms if (vm.io_stopped_ns or 0) >= last_ns}
    users = _sorted_users(frame, rows, waiting)
    unlisted = keys - {row.key[0] for row in frame.vm_storage}
    for vm in (vm for vm in frame.vms if vm.key in unlisted and vm.has_disks):
        (users.waiting if vm.key in blocked else users.unknown).append(vm)
    return users


def _sorted_users(frame: Frame, rows: Sequence[StorageRow], waiting: set[str]) -> _Users:
    """Sorts VMs into waiting, unknown and idle. `waiting` has the keys of those known to wait."""
    flowing = {drive.key for drive in frame.vm_disks if drive.ios_per_s}
    quiet = [row for row in rows if row.key not in flowing]
    waiting = waiting & {row.key[0] for row in quiet}
    asynchronous = {row.key[0] for row in quiet if row.aio != "threads"}
    keys, users = {row.key[0] for row in rows}, _Users([], [], [])
    for vm in (vm for vm in frame.vms if vm.key in keys):
        is_silent = vm.monitor_status == STALE and vm.monitor_detail in SILENCES
        if vm.key in waiting or is_silent or _is_blocked(vm, for_s=0):
            users.waiting.append(vm)
        else:
            (users.unknown if vm.key in asynchronous else users.idle).append(vm)
    users.waiting.sort(key=lambda vm: not vm.blocked_in)
    return users


def _hung_device(name: str, disks: list[DiskRow], users: _Users) -> Symptom:
    first = disks[0]
    if len(disks) > 1:
        what = f"{name} has {sum(d.in_flight for d in disks)} in flight and completes none"
    else:
        what = f"{first.name} has {first.in_flight} in flight and completes none"
    # Some VM sent the stuck requests.
    victims = users.waiting or users.unknown
    facts = map(describe, disks)
    return _symptom(f"device {name}", what, users, victims, facts, "dmesg --ctime | tail -n 30")


def _blocked_vms(frame: Frame, explained: set[str]) -> Iterator[Symptom]:
    vms = [vm for vm in frame.vms if vm.blocked_in and vm.key not in explained]
    slow = {key for d in frame.disks if is_busy(d) and d.ios_per_s for key in d.vm_keys}
    vms = [vm for vm in vms if not vm.major_faults_per_s and not is_held_by_memory(frame, vm)]
    for symptom in floods.behind_writes(frame, [vm for vm in vms if _is_blocked(vm, BLOCKED_S)]):
        vms = [vm for vm in vms if vm.key not in symptom.victim_keys]
        yield symptom
    by_place: dict[str, list[VmRow]] = {}
    for vm in vms:
        may_be_slow = vm.key in slow or vm.ios_per_s
        if _is_blocked(vm, BLOCKED_ON_A_BUSY_DEVICE_S if may_be_slow else BLOCKED_S):
            by_place.setdefault(vm.blocked_in or "", []).append(vm)
    for place, vms in by_place.items():
        yield _symptom(
            f"{BLOCKED} {place}",
            f"its I/O is blocked in {place}",
            _Users(vms, [], []),
            vms,
            [NO_DEVICE],
            f"cat /proc/{vms[0].pid}/task/*/stack",
        )


def _names(vms: Sequence[VmRow]) -> str:
    return name_some([vm.name for vm in vms])


def _summary(what: str, users: _Users) -> str:
    if waiting := [vm.name for vm in users.waiting]:
        return f"The storage of {waiting[0]} hangs: {what}.{others(waiting)}"
    if users.unknown:
        return f"Storage hangs: {what}. {_names(users.unknown)} may be waiting for it."
    has = "has an image there, and does" if len(users.idle) == 1 else "have images there, and do"
    return f"Storage hangs: {what}. {_names(users.idle)} {has} not wait for it yet."


def _symptom(
    cause: str,
    what: str,
    users: _Users,
    victims: Sequence[VmRow],
    facts: Iterable[str],
    command: str,
) -> Symptom:
    groups = (
        ("Waiting now", users.waiting),
        ("With an image there, and asynchronous I/O whose waits do not show", users.unknown),
        ("With an image there, but not waiting", users.idle),
    )
    return Symptom(
        kind="disk-stalled",
        cause=cause,
        severity=CRITICAL,
        harm=1 if victims else 0,
        victims=tuple(vm.name for vm in victims),
        culprit=None,
        summary=_summary(what, users),
        evidence=(*facts, *(f"{title}: {_names(vms)}" for title, vms in groups if vms)),
        advice=_ADVICE,
        command=command,
    )
