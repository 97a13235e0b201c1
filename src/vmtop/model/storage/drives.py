"""A VM's disks, as QEMU counts them."""

import operator

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import per
from vmtop.model.spans import Monitored
from vmtop.sample.monitor import LIBVIRT, QMP, DriveCounters, Monitor
from vmtop.sample.vms import Drive, Vm

AT_START = "start"  # The source of a setting that may have changed since the VM started.


class DriveRow(Struct, gc=False):
    key: tuple[str, str]
    vm: str
    name: str
    file: str | None
    cache_mode: str | None
    ios_per_s: float | None = None
    reads_per_s: float | None = None
    writes_per_s: float | None = None
    flushes_per_s: float | None = None
    bytes_per_s: float | None = None
    read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None
    await_ms: float | None = None
    read_await_ms: float | None = None
    write_await_ms: float | None = None
    flush_await_ms: float | None = None
    store: str | None = None
    source: str | None = None
    # QEMU counts the time of a failed request, but not the request. So if a kind of request has
    # taken time and none has completed, all have failed.
    failing: str | None = None  # reads, writes or flushes

    @property
    def is_from_host(self) -> bool:
        """Whether the figures are those of requests to the host's device, without QEMU's share."""
        return is_host_source(self.source)

    @property
    def is_direct(self) -> bool:
        """Whether the disk bypasses the host's page cache."""
        return self.cache_mode in ("none", "directsync")


def is_host_source(source: str | None) -> bool:
    return source not in (None, QMP.name, LIBVIRT.name)


def known_drives(vm: Vm, monitor: Monitor | None) -> dict[str, Drive]:
    """The monitor's disks if it has reported any, and else those on the command line."""
    return monitor.drives if monitor and monitor.lists_drives else vm.drives


def derive_drives(key: str, vm: Vm, monitored: Monitored | None) -> list[DriveRow]:
    source, monitor = (monitored.source, monitored.monitor) if monitored else (None, None)
    rows, io = [], monitored.io if monitored else None
    for name, drive in known_drives(vm, monitor).items():
        row = DriveRow((key, name), vm.name, name, drive.file, drive.cache_mode)
        if io and io.before and io.seconds and name in io.before and name in io.after:
            _add_rates(row, io.before[name], io.after[name], io.seconds)
            row.source = source
        rows.append(row)
    return rows


def _add_rates(row: DriveRow, old: DriveCounters, new: DriveCounters, seconds: float) -> None:
    changes = list(map(operator.sub, astuple(new), astuple(old)))
    if min(changes) < 0:  # Another disk was plugged in under the same name.
        return
    d = DriveCounters(*changes)
    row.reads_per_s, row.writes_per_s = d.reads / seconds, d.writes / seconds
    row.ios_per_s, row.flushes_per_s = (d.reads + d.writes) / seconds, d.flushes / seconds
    row.read_bytes_per_s, row.write_bytes_per_s = d.read_bytes / seconds, d.write_bytes / seconds
    row.bytes_per_s = (d.read_bytes + d.write_bytes) / seconds
    row.await_ms = per(d.read_ns + d.write_ns, d.reads + d.writes, 1e-6)
    row.read_await_ms = per(d.read_ns, d.reads, 1e-6)
    row.write_await_ms = per(d.write_ns, d.writes, 1e-6)
    row.flush_await_ms = per(d.flush_ns, d.flushes, 1e-6)
    if d.write_ns and not d.writes:
        row.failing = "writes"
    elif d.read_ns and not d.reads:
        row.failing = "reads"
    elif d.flush_ns and not d.flushes:
        row.failing = "flushes"
