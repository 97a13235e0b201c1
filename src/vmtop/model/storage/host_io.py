"""The disk figures of VMs that have no monitor, from their cgroups or from traced requests."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple, replace

from vmtop.model.counters import per, total
from vmtop.model.spans import Spans
from vmtop.model.storage.disk_users import derive_disk_users
from vmtop.model.storage.disks import rates_of, with_all_below
from vmtop.sample.disks import DISKSTATS, Disk
from vmtop.sample.resources import CGROUP_IO, IoCounters
from vmtop.sample.vms import Image, Vm

CGROUP = "cgroup"
_NO_IO = IoCounters(0, 0, 0, 0)
# With O_DIRECT, these leave it to the VM's own threads to send requests, and use only one device.
_TRACEABLE_FILESYSTEMS = (None, "ext2", "ext3", "ext4", "xfs")


class Rates(Struct, frozen=True, gc=False):
    source: str
    ios_per_s: float
    bytes_per_s: float
    await_ms: float | None = None
    reads_per_s: float | None = None
    writes_per_s: float | None = None
    read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None


class HostIo(Struct, frozen=True, gc=False):
    whole: Rates | None  # None unless the I/O to all of the VM's images is known.
    by_image: dict[str, Rates]  # Of each image that shares its device with no other of the VM's.


def gather_host_io(vms: dict[str, Vm], spans: Spans) -> dict[str, HostIo]:
    vms = {k: vm for k, vm in vms.items() if vm.no_monitor and k not in spans.monitors}
    if not vms or (stats := spans.of(DISKSTATS)) is None:
        return {}
    devices = stats.after.devices
    names = {disk.number: name for name, disk in devices.items()}
    traced = _Traced(vms, spans, devices, names)
    found = {}
    for key, vm in vms.items():
        if counted := _from_cgroup(key, vm, spans, devices, names):
            found[key] = _with_waits(counted, traced.of(key, vm))
        elif rates := traced.of(key, vm):
            found[key] = rates
    return found


def _from_cgroup(
    key: str, vm: Vm, spans: Spans, devices: dict[str, Disk], names: dict[str, str]
) -> HostIo | None:
    """A cgroup counts a request on each whole device that it passes. Only the top one is used."""
    span = spans.of(CGROUP_IO)
    if not (span and span.before and span.seconds):
        return None
    before, after = span.before.vms.get(key), span.after.vms.get(key)
    if before is None or after is None:
        return None
    tops = {path: _whole_disk(devices, names, image) for path, image in vm.images.items()}
    rates = {}
    for name in filter(None, tops.values()):
        old, new = (each.get(devices[name].number, _NO_IO) for each in (before, after))
        grown = [(b - a) / span.seconds for a, b in zip(astuple(old), astuple(new), strict=True)]
        if min(grown) >= 0:
            reads, read_bytes, writes, write_bytes = grown
            rates[name] = Rates(
                CGROUP,
                reads + writes,
                read_bytes + write_bytes,
                None,
                reads,
                writes,
                read_bytes,
                write_bytes,
            )
    return _combine(vm, tops, rates, devices)


def _whole_disk(devices: dict[str, Disk], names: dict[str, str], image: Image) -> str | None:
    """btrfs names only one of its devices."""
    name = None if image.filesystem == "btrfs" else names.get(image.device or "")
    if name and devices[name].layout.kind == "partition":
        return next((each for each in devices[name].layout.below if each in devices), None)
    return name


def _combine(
    vm: Vm, places: dict[str, str | None], rates: dict[str, Rates], devices: dict[str, Disk]
) -> HostIo | None:
    """`places` has the device at which each image's I/O is counted."""
    counted = set(filter(None, places.values()))
    lower = {
        name: counted.intersection(with_all_below(devices, [name])) - {name} for name in counted
    }
    mixed, used = set[str]().union(*lower.values()), list(places.values())
    by_image = {
        path: rates[name]
        for path, name in places.items()
        if name in rates and name not in mixed and used.count(name) == 1
    }
    # A device above another that is counted is left out, if all of its I/O arrives there once.
    is_known = all(name in rates for name in used) and all(
        lower[name] <= set(_single_path(devices, name)) for name in counted
    )
    is_known &= all(vm.open_path(drive.file) in places for drive in vm.drives.values())
    whole = _sum(rates[name] for name in sorted(counted) if not lower[name]) if is_known else None
    return HostIo(whole, by_image) if whole or by_image else None


def _single_path(devices: dict[str, Disk], name: str) -> list[str]:
    """The device and those below it, down to the first that lies on none or on several."""
    path = [name]
    while len(below := devices[path[-1]].layout.below) == 1:
        if below[0] in path or below[0] not in devices:
            break
        path.append(below[0])
    return path


def _sum(parts: Iterable[Rates]) -> Rates | None:
    if not (rates := list(parts)):
        return None
    ios_per_s = sum(each.ios_per_s for each in rates)
    busy = [each for each in rates if each.ios_per_s]
    waited_ms = total(None if r.await_ms is None else r.await_ms * r.ios_per_s for r in busy)
    return Rates(
        max(each.source for each in rates),  # A sampled source, if there is one.
        ios_per_s,
        sum(each.bytes_per_s for each in rates),
        per(waited_ms, ios_per_s),
        *map(total, zip(*(astuple(each)[4:] for each in rates), strict=True)),
    )


def _with_waits(counted: HostIo, traced: HostIo | None) -> HostIo:
    """A cgroup counts requests, but does not time them."""

    def timed(rates: Rates, trace: Rates | None) -> Rates:
        return replace(rates, await_ms=trace.await_ms) if trace else rates

    if traced is None:
        return counted
    return HostIo(
        timed(counted.whole, traced.whole) if counted.whole else None,
        {path: timed(rates, traced.by_image.get(path)) for path, rates in counted.by_image.items()},
    )


class _Traced:
    """The requests that a VM's own threads send. Writeback and most stacked devices use others."""

    def __init__(
        self, vms: dict[str, Vm], spans: Spans, devices: dict[str, Disk], names: dict[str, str]
    ) -> None:
        self._devices, self._names, self._trace = devices, names, spans.block_trace
        self._rates: dict[tuple[str, str], Rates] = {}
        self._covered: set[str] = set()
        if self._trace is None or (stats := spans.of(DISKSTATS)) is None:
            return
        places = {self._place(image) for vm in vms.values() for image in vm.images.values()}
        disks = rates_of(stats, filter(None, places))
        for user in derive_disk_users(self._trace, stats.after, disks, vms):
            await_ms = total((user.queue_ms, user.device_ms))
            self._rates[user.key] = Rates(user.source, user.ios_per_s, user.bytes_per_s, await_ms)
        # A device that has no request queue, such as a zvol, is busy without any traced request.
        uses = self._trace.after.uses
        self._covered = {
            d.name for d in disks if d.ios_per_s == 0 or devices[d.name].number in uses
        }

    def _place(self, image: Image) -> str | None:
        name = self._names.get(image.device or "")
        if name is None or image.filesystem not in _TRACEABLE_FILESYSTEMS:
            return None
        for each in _single_path(self._devices, name):
            layout = self._devices[each].layout
            if layout.kind in ("disk", "loop") or layout.paths:
                return each
            if not (layout.kind == "partition" or layout.is_lv):  # dm-crypt and md have threads.
                break
        return None

    def of(self, key: str, vm: Vm) -> HostIo | None:
        if self._trace is None:
            return None
        places = {path: self._place(image) for path, image in vm.images.items()}
        idle = Rates(self._trace.source, 0, 0)
        covered = self._covered.intersection(places.values())
        rates = {name: self._rates.get((key, name), idle) for name in covered}
        for path in vm.buffered_images:
            rates.pop(places.get(path) or "", None)
        return _combine(vm, places, rates, self._devices)
