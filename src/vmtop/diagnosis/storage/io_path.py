"""The rule for I/O that is slow because something in its path is short of CPU."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vmtop.diagnosis import wording
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.storage.devices import (
    EXPLAINS_SHARE,
    describe_drive,
    is_busy,
    lost_share,
    wait_ms,
    waits,
)
from vmtop.diagnosis.storage.drives import HELD_SHARE, slow_drives
from vmtop.diagnosis.wording import others, pct
from vmtop.model.events import WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.drive_setup import StorageRow
from vmtop.model.storage.drives import DriveRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.monitor import ENDED
from vmtop.sample.vms import is_on_the_network

SERVER_PCT = 60  # Percent of a core, which it shares with the kernel's part of the same path.
HOST_BUSY_PCT = 90
SLOW_MS = 3
_SERVED_DEVICES = ("nbd", "loop", "ublk")  # Backed by a program or a file, not by a disk.


class _Server(NamedTuple):
    name: re.Pattern[str]
    serves: Callable[[StorageRow, str], bool]  # Whether a program of that name is in a disk's path.
    is_pool: bool = False  # A thread pool is CPU-bound only when all CPUs are busy.


def _is_on(row: StorageRow, *prefixes: str) -> bool:
    places = (*row.device_names, row.filesystem or "", row.file or "")
    return any(place.startswith(prefixes) for place in places)


_SERVERS = (
    _Server(
        re.compile(r"qemu-storage-|qemu-nbd|nbdkit|rbd-nbd"),
        lambda row, _: _is_on(row, *_SERVED_DEVICES, "fuse"),
    ),
    _Server(re.compile(r"md\d+_raid"), lambda row, name: name.split("_")[0] in row.device_names),
    _Server(re.compile(r"dmcrypt_|kworker.*crypt"), lambda row, _: _is_on(row, "dm-")),
    _Server(re.compile(r"kworker.*loop"), lambda row, _: _is_on(row, "loop")),
    _Server(re.compile(r"kworker.*crypt"), lambda row, _: _is_on(row, "dm-"), True),
    _Server(re.compile(r"kworker.*btrfs"), lambda row, _: _is_on(row, "btrfs"), True),
    _Server(re.compile(r"z_(wr|rd)_"), lambda row, _: _is_on(row, "zfs", "zd", "/dev/zvol/"), True),
    _Server(re.compile(r"glusterfs"), lambda row, _: _is_on(row, "gluster", "fuse.gluster"), True),
    _Server(
        re.compile(r"ceph-(osd|fuse)"), lambda row, _: _is_on(row, "rbd", "ceph", "fuse.ceph"), True
    ),
)


class _Bottleneck(NamedTuple):
    program: str | None  # None for the VM's own QEMU.
    what: str


def _a_disk_explains(frame: Frame, drive: DriveRow, row: StorageRow) -> bool:
    """Whether a slow disk explains the wait. The disks under ZFS or Ceph are unknown, so any
    counts."""
    disks = [d for d in frame.disks if d.kind == "disk" and not d.name.startswith(("zd", "rbd"))]
    own = [d for d in disks if d.name in row.device_names] or disks
    return any(
        is_busy(disk) and (disk.await_ms or 0) >= wait_ms(drive) * EXPLAINS_SHARE
        for disk in own
        if not disk.name.startswith(_SERVED_DEVICES)
    )


def _bottleneck(frame: Frame, vm: VmRow, row: StorageRow) -> _Bottleneck | None:
    host_is_busy = (frame.system[0].cpu_pct or 0) >= HOST_BUSY_PCT
    for server in (server for server in _SERVERS if host_is_busy or not server.is_pool):
        found = [
            p for p in frame.programs if server.name.match(p.name) and server.serves(row, p.name)
        ]
        cpu_pcts = [program.cpu_pct for program in found]
        if (cpu_pct := sum(cpu_pcts) if server.is_pool else max(cpu_pcts, default=0)) >= SERVER_PCT:
            name = max(found, key=lambda program: program.cpu_pct).name
            return _Bottleneck(name, f"{name} takes {pct(cpu_pct)} of a core in the I/O path")
    workers_pct = (vm.emulator_pct or 0) - (vm.main_loop_pct or 0)
    # librbd's threads are a pool, and a migration's threads do not serve the guest.
    is_pool = is_on_the_network(row.file or "")
    if workers_pct < SERVER_PCT or (is_pool and not host_is_busy):
        return None
    if any(job.key[0] == vm.key and job.status not in ENDED for job in frame.jobs):
        return None
    return _Bottleneck(None, f"its QEMU's workers take {pct(workers_pct)} of a core")


def cpu_bound(frame: Frame) -> Iterator[Symptom]:
    """Disks whose server program is CPU-bound.

    Being busy is not enough: the program must be in the disk's path, at its limit, and above no
    slow disk.
    """
    slow = [drive for drive in slow_drives(frame, SLOW_MS) if lost_share(drive) >= HELD_SHARE]
    rows = {row.key: row for row in frame.vm_storage} if slow else {}
    vms = {vm.key: vm for vm in frame.vms} if slow else {}
    by_cause: dict[str, tuple[_Bottleneck, list[DriveRow]]] = {}
    for drive in slow:
        row = rows.get(drive.key)
        found = row and _bottleneck(frame, vms[drive.key[0]], row)
        if row and found and not _a_disk_explains(frame, drive, row):
            # The busiest thread of a pool changes from one frame to the next.
            cause = re.split(r"/|_(?:iss|int)", found.program)[0] if found.program else drive.key[0]
            by_cause.setdefault(cause, (found, []))[1].append(drive)
    for cause, ((program, what), drives) in by_cause.items():
        victims = tuple(dict.fromkeys(drive.vm for drive in drives))
        yield Symptom(
            kind="cpu-bound",
            cause=f"I/O path {cause}",
            severity=WARNING,
            harm=lost_share(drives[0]),
            victims=victims,
            culprit=None if is_carrier(program or "") else program,
            summary=f"{waits(drives[0])} Its I/O is bound by CPU: {what}.{others(victims)}",
            evidence=(
                *map(describe_drive, drives[:3]),
                f"The host's CPUs are {pct(frame.system[0].cpu_pct)} busy",
            ),
            advice="A faster device will not help. A profile shows what the time goes into.",
            command=wording.profile(),
            disk=drives[0].key,
        )
