"""The configuration of each VM disk, the storage below it, and its I/O limits."""

from collections.abc import Iterator

from msgspec import Struct

from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Spans
from vmtop.model.storage.disks import Stack
from vmtop.model.storage.drives import AT_START, DriveRow, known_drives
from vmtop.model.storage.images import find_image
from vmtop.sample.core import OK
from vmtop.sample.disks import DISKSTATS, Disk
from vmtop.sample.resources import RESOURCES, SPACE
from vmtop.sample.vms import Drive, Image, Vm

QEMU, CGROUP = "qemu", "cgroup"
NOW = "now"
_SAFETY = {
    "none": "safe if the guest flushes",
    "writeback": "safe if the guest flushes",
    "directsync": "every write is flushed",
    "writethrough": "every write is flushed",
    "unsafe": "flushes are ignored: a host crash loses data",
}
_RATES = {
    "iops": "ios_per_s",
    "read_iops": "reads_per_s",
    "write_iops": "writes_per_s",
    "bps": "bytes_per_s",
    "read_bps": "read_bytes_per_s",
    "write_bps": "write_bytes_per_s",
}


class StorageRow(Struct, gc=False, kw_only=True):
    key: tuple[str, str]
    vm: str
    name: str
    file: str | None
    format: str | None
    read_only: bool | None
    size_bytes: int | None
    allocated_bytes: int | None
    cache_mode: str | None
    effective_cache_mode: str | None
    safety: str | None
    aio: str | None
    iothread: str | None
    queues: int | None
    backing: str | None
    backing_depth: int | None
    snapshots: str | None
    snapshot_count: int | None
    io_status: str | None
    failures: int | None
    filesystem: str | None
    mount: str | None
    volume: str | None
    devices: str | None = None
    device_names: tuple[str, ...] = ()
    free_bytes: int | None = None
    free_pct: float | None = None
    hung: bool = False
    store: str | None = None
    failures_per_s: float | None = None


class LimitRow(Struct, gc=False):
    key: tuple[str, str, str, str]
    vm: str
    disk: str
    set_by: str
    kind: str
    limit: int
    used: float | None
    used_pct: float | None
    as_of: str = NOW  # AT_START if QEMU's limit may have been changed since.


def _row(
    key: str, vm: Vm, name: str, drive: Drive, image: Image, failures: int | None
) -> StorageRow:
    return StorageRow(
        key=(key, name),
        vm=vm.name,
        name=name,
        file=drive.file,
        format=drive.format,
        read_only=drive.read_only,
        size_bytes=drive.size_bytes,
        allocated_bytes=drive.allocated_bytes if image.mount else None,
        cache_mode=drive.cache_mode,
        effective_cache_mode=drive.effective_cache_mode,
        safety=_SAFETY.get(drive.effective_cache_mode or drive.cache_mode or ""),
        aio=drive.aio,
        iothread="main loop" if drive.iothread == "" else drive.iothread,
        queues=drive.queues,
        backing=" < ".join(drive.backing or ()) or None,
        backing_depth=None if drive.backing is None else len(drive.backing),
        snapshots=", ".join(drive.snapshots or ()) or None,
        snapshot_count=None if drive.snapshots is None else len(drive.snapshots),
        io_status=drive.io_status,
        failures=failures,
        filesystem=image.filesystem,
        mount=image.mount,
        volume=image.volume,
    )


def _devices(spans: Spans) -> dict[str, Disk]:
    return stats.after.devices if (stats := spans.of(DISKSTATS)) else {}


def derive_storage(vms: dict[str, Vm], spans: Spans) -> Iterator[StorageRow]:
    devices, volumes = _devices(spans), spans.of(SPACE)
    stack = Stack(devices)
    for key, vm in vms.items():
        monitor = spans.monitors.get(key)
        answers = monitor is not None and monitor.monitor.status == OK
        failures = (monitor.monitor.failures if monitor and answers else None) or {}
        for name, drive in known_drives(vm, spans.monitor_of(key)).items():
            image = find_image(vm, drive.file) or Image(None)
            row = _row(key, vm, name, drive, image, failures.get(name))
            row.io_status = row.io_status if answers else None
            if monitor and (span := monitor.failures) and span.before:
                failed = growth(span.before.get(name), span.after.get(name))
                row.failures_per_s = per(failed, span.seconds)
            row.device_names = stack.under(image)
            row.devices = ", ".join(_label(devices, n) for n in row.device_names) or None
            files = volumes.after.files.get(key, {}) if volumes else {}
            if row.size_bytes is None and (size := files.get(vm.open_path(drive.file) or "")):
                row.size_bytes = size.length_bytes if drive.format == "raw" else None
                row.allocated_bytes = size.allocated_bytes
            if volumes and image.volume:
                row.hung = image.volume in volumes.after.hung
                if space := volumes.after.volumes.get(image.volume):
                    row.free_bytes = space.free_bytes
                    row.free_pct = per(space.free_bytes, space.size_bytes, 100)
            yield row


def _label(devices: dict[str, Disk], name: str) -> str:
    layout = devices[name].layout
    return f"{layout.label} ({name})" if layout.kind in ("dm", "zvol") and layout.label else name


def derive_limits(
    vms: dict[str, Vm], storage: list[StorageRow], drives: list[DriveRow], spans: Spans
) -> Iterator[LimitRow]:
    """All of a VM's disks on a device count towards a cgroup's limit, and all in a throttle group
    towards that group's."""
    rates, devices, resources = (
        {row.key: row for row in drives},
        _devices(spans),
        spans.of(RESOURCES),
    )
    by_vm: dict[str, list[StorageRow]] = {}
    for row in storage:
        by_vm.setdefault(row.key[0], []).append(row)
    for key, rows in by_vm.items():
        placement = resources.after.vms.get(key) if resources else None
        by_device = (placement.io_limits if placement else None) or {}
        own = known_drives(vms[key], spans.monitor_of(key))
        for row in rows:
            drive = own[row.name]
            group = drive.throttle_group
            in_group = [each for each in rows if group and own[each.name].throttle_group == group]
            found = [(QEMU, drive.limits or {}, in_group or [row])]
            for name in (n for n in row.device_names if devices[n].number in by_device):
                sharing = [each for each in rows if name in each.device_names]
                found.append((CGROUP, by_device[devices[name].number], sharing))
            for set_by, limits, sharing in found:
                for kind, limit in limits.items():
                    parts = [
                        getattr(rates.get(each.key), _RATES.get(kind, ""), None) for each in sharing
                    ]
                    used = total(parts)
                    yield LimitRow(
                        (*row.key, set_by, kind),
                        row.vm,
                        row.name,
                        set_by,
                        kind,
                        limit,
                        used,
                        per(used, limit, 100),
                        NOW if set_by == CGROUP or drive.limits_are_current else AT_START,
                    )
