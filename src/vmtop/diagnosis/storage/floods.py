"""VMs that complete no request because they wait behind a flood of writes.

A journal commit or a flush must wait for other programs' dirty pages. The VM's threads stay
blocked, as on hung storage, but the device completes requests all the time.
"""

import re
from collections.abc import Iterator, Sequence

from vmtop.diagnosis.advice.writers import pause_writer
from vmtop.diagnosis.storage import devices, senders
from vmtop.diagnosis.storage.senders import Load
from vmtop.diagnosis.storage.stores import cause_of
from vmtop.diagnosis.wording import others, size
from vmtop.model.events import CRITICAL
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.vms.rows import VmRow

FLOOD_BYTES_PER_S = 1 << 20
UNEXPLAINED_S = 30  # The kernel's own timeout for a request. A longer wait needs a culprit.
# A frozen filesystem or a server holds these up, however busy the device is.
_ELSEWHERE = re.compile(r"percpu_rwsem|sb_start_|rpc_|nfs|fuse|request_wait_answer|ceph|cifs|smb")


def behind_writes(frame: Frame, blocked: Sequence[VmRow]) -> Iterator[Symptom]:
    """At most one symptom for each VM. Those that complete requests have a latency to judge."""
    left = [vm for vm in blocked if not (vm.ios_per_s or _ELSEWHERE.search(vm.blocked_in or ""))]
    flooded = [disk for disk in frame.disks if disk.vm_keys and _is_flooded(disk)] if left else []
    for disk in sorted(flooded, key=lambda disk: not disk.in_total):
        if not (vms := [vm for vm in left if vm.key in disk.vm_keys]):
            continue
        drives = devices.drives_on(frame, disk)
        loads = senders.on_device(frame, disk, drives)
        hogs = senders.hogs(loads, victim_has_slowed=False)
        vms = [vm for vm in vms if all(load.key != vm.key for load in hogs)]
        if vms := [vm for vm in vms if hogs or (vm.blocked_s or 0) < UNEXPLAINED_S]:
            left = [vm for vm in left if vm not in vms]
            own_first = sorted(drives, key=lambda drive: drive.key[0] != vms[0].key)
            causes = filter(None, (cause_of(frame, drive.key) for drive in own_first))
            cause = next(causes, f"device {disk.member_of or disk.name}")
            yield _symptom(frame, cause, disk, vms, loads, hogs)


def _is_flooded(disk: DiskRow) -> bool:
    written = disk.write_bytes_per_s or 0
    return devices.is_busy(disk) and written >= max(FLOOD_BYTES_PER_S, disk.read_bytes_per_s or 0)


def _symptom(
    frame: Frame, cause: str, disk: DiskRow, vms: list[VmRow], loads: list[Load], hogs: list[Load]
) -> Symptom:
    names = tuple(vm.name for vm in vms)
    who = (
        f", and {senders.blame(hogs)}"
        if hogs
        else f" by {size(disk.write_bytes_per_s)}/s of writes"
    )
    advice = Advice("Find out who writes so much.", "vmtop dump writers disk_users -n 5")
    if hogs and hogs[0].writer:
        advice = pause_writer(hogs[0].writer)
    elif hogs:
        advice = devices.advice_on_neighbour(frame, hogs[0], disk)
    return (
        Symptom(
            kind="disk-neighbour" if hogs else "disk-saturated",
            cause=cause,
            severity=CRITICAL,
            harm=1,
            victims=names,
            culprit=None,
            summary=f"{names[0]}'s I/O stands still. {disk.name} is saturated{who}.{others(names)}",
            evidence=(
                f"Its threads are blocked in {vms[0].blocked_in}",
                devices.describe(disk),
                *map(str, loads[:3]),
            ),
        )
        .advised(advice)
        .blaming([load.name for load in hogs])
    )
