"""The rule for an I/O limit that was set over QMP. Only a blocking query would show the limit."""

from collections.abc import Iterator

from vmtop.diagnosis.storage.devices import (
    EXPLAINS_SHARE,
    SLOW_MS,
    describe,
    describe_drive,
    lost_share,
    waits,
)
from vmtop.diagnosis.storage.drives import AT_LIMIT_PCT, HELD_SHARE, severity_of_limit, slow_drives
from vmtop.diagnosis.storage.latency import Latencies
from vmtop.diagnosis.wording import quote
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drive_setup import CGROUP, NOW, QEMU
from vmtop.model.storage.drives import DriveRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.monitor import QMP

IDLE_DEVICE_PCT = 50
IDLE_QEMU_PCT = 50  # Percent of a core, for the main loop with its workers, and for the iothreads.
LITTLE_WAIT_PCT = 10  # Time spent waiting for a CPU or for kernel locks.


def held_in_qemu(latencies: Latencies) -> Iterator[Symptom]:
    """Disks whose requests are slow, while the host's devices and QEMU are mostly idle."""
    frame = latencies.frame
    slow = [d for d in slow_drives(frame, SLOW_MS) if lost_share(d) >= HELD_SHARE]
    for drive in (drive for drive in slow if (drive.await_ms or 0) >= SLOW_MS):
        vm = frame.vm_of(drive.vm)
        row = next(row for row in frame.vm_storage if row.key == drive.key)
        was_asked = row.effective_cache_mode is not None or any(
            (limit.key[:2], limit.set_by, limit.as_of) == (drive.key, QEMU, NOW)
            for limit in frame.io_limits
        )
        if vm is None or vm.monitor != QMP.name or was_asked or _is_explained(frame, vm, drive):
            continue
        disks = [disk for disk in frame.disks if disk.name in row.device_names]
        if disks and all(_is_quick(disk, drive) for disk in disks):
            yield Symptom(
                kind="disk-throttled",
                cause=f"limit {vm.key}",
                severity=severity_of_limit(latencies, drive),
                harm=lost_share(drive),
                victims=(drive.vm,),
                culprit=None,
                summary=f"{waits(drive)} Neither {disks[0].name} nor QEMU is busy, so a QEMU I/O "
                f"limit on {drive.name} most likely holds it.",
                evidence=(describe_drive(drive), *map(describe, disks[:3])),
                advice="Ask QEMU for its limits, unless some storage on this host hangs.",
                command=f"vmtop dump io_limits -n 1 --blocking-queries --vm={quote(drive.vm)}",
                disk=drive.key,
            )


def _is_quick(disk: DiskRow, drive: DriveRow) -> bool:
    slowest_ms = max(t or 0 for t in (disk.read_await_ms, disk.write_await_ms, disk.flush_await_ms))
    is_idle = disk.util_pct is not None and disk.util_pct < IDLE_DEVICE_PCT
    return is_idle and slowest_ms < (drive.await_ms or 0) * EXPLAINS_SHARE


def _is_explained(frame: Frame, vm: VmRow, drive: DriveRow) -> bool:
    """Whether a known limit, or a wait for something else, explains the latency."""
    limits = (limit for limit in frame.io_limits if limit.key[:2] == drive.key)
    if any(limit.set_by == CGROUP or (limit.used_pct or 0) >= AT_LIMIT_PCT for limit in limits):
        return True
    lock_waits = (row.wait_pct for row in frame.lock_waits if row.key[0] == vm.key)
    wait_pct = max(vm.loop_wait_pct or 0, vm.steal_pct or 0, *lock_waits)
    busy_pct = max(vm.emulator_pct or 0, vm.iothread_pct or 0)
    is_blocked = bool(vm.blocked_in or vm.major_faults_per_s)
    return is_blocked or wait_pct >= LITTLE_WAIT_PCT or busy_pct >= IDLE_QEMU_PCT
