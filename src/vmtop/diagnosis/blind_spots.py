"""The checks that are skipped because a source is missing."""

from collections.abc import Iterator
from typing import NamedTuple

from vmtop.diagnosis.rules import KINDS, kinds_that_need
from vmtop.formatting import name_some
from vmtop.model.findings import CheckRow
from vmtop.model.frame import Frame
from vmtop.model.sources import SourceRow
from vmtop.model.stores.pools import find_unchecked as unchecked_pools
from vmtop.model.stores.unchecked import find_unchecked
from vmtop.model.vms.rows import VmRow
from vmtop.sample import btrfs, net, pools, remote_stores, sockets
from vmtop.sample.core import MISSING, OK, PARTIAL, STARTING, UNUSED, Source
from vmtop.sample.monitor import LIBVIRT, QMP, Monitors
from vmtop.sample.resources import SPACE
from vmtop.sample.trace import BPF
from vmtop.sample.vms import THREADS, USE_HOST_PIDS, VMS, is_on_the_network

_NEEDS = {source: kinds_that_need(source) for kind in KINDS.values() for source in kind.needs}
_MONITOR = _NEEDS[QMP.name]
# The sources that no finding needs, and what each describes.
_DESCRIBES = {
    source.name: subject
    for module, subject in (
        (sockets, "store health"),
        (btrfs, "store health"),
        (pools, "store health"),
        (remote_stores, "store health"),
        (net, "network figures"),
    )
    for source in module.SOURCES
    if source.name not in (*_NEEDS, net.ROUTES.name, net.NEIGHBOURS.name)
}


class _Lack(NamedTuple):
    source: str
    status: str
    detail: str
    kinds: str
    has_fix: bool = True


def describe(source: SourceRow) -> str:
    return f"{source.name} {source.status}" + (f": {source.detail}" if source.detail else "")


def blind_spots(frame: Frame) -> list[CheckRow]:
    rows = _rows_of_vms(frame)
    itemized = {row.source for row in rows} - {SPACE.name}
    rows += [
        CheckRow(row.name, _NEEDS[row.name], describe(row), row.fix, row.name)
        for row in frame.sources
        if row.name in _NEEDS.keys() - itemized and row.status not in (OK, UNUSED, STARTING)
    ]
    if (vms := frame.sample.reading(VMS).data) and vms.in_pid_namespace:
        why = "VMs outside vmtop's pid namespace are not seen"
        rows.append(CheckRow("pid namespace", "other VMs", why, USE_HOST_PIDS, VMS.name))
    bpf = frame.sample.reading(BPF)
    if frame.vms and bpf.status != STARTING and not (bpf.data and bpf.data.locks):
        why = (
            "it needs Linux 5.19"
            if bpf.data and "no locks probes" not in bpf.detail
            else f"bpf {bpf.status}: {bpf.detail or 'not recorded'}"
        )
        rows.append(CheckRow(BPF.name, "lock-bound", why, bpf.fix or None, BPF.name))
    return rows + _failed_sources(frame) + _not_understood(frame)


def _failed_sources(frame: Frame) -> list[CheckRow]:
    return [
        CheckRow(row.name, _DESCRIBES[row.name], describe(row), row.fix, row.name)
        for row in frame.sources
        if row.name in _DESCRIBES and row.status not in (OK, UNUSED, STARTING)
    ]


def _not_understood(frame: Frame) -> list[CheckRow]:
    """Leaves out what concerns only VMs that --vm does not select."""
    found = [
        *find_unchecked(frame.store_tables),
        *unchecked_pools(frame.spans),
        *frame.net_unchecked,
    ]
    names = {vm.key: vm.name for vm in frame.vms} if found else {}
    rows = []
    for source, subject, why, fix, all_keys in dict.fromkeys(found):
        keys = tuple(key for key in all_keys if key in names)
        is_starting = (
            source in frame.sample.sources and frame.sample.sources[source].status == STARTING
        )
        if (keys or not all_keys) and not is_starting:
            vms = ", ".join(sorted(names[key] for key in keys)) or None
            rows.append(CheckRow(f"{source} {subject} {why}", subject, why, fix, source, vms, keys))
    return rows


def unchecked_vms(frame: Frame) -> list[VmRow]:
    """The VMs for which some checks were skipped."""
    keys = {key for row in frame.unchecked for key in row.vm_keys}
    return [vm for vm in frame.vms if vm.key in keys] if keys else []


def _rows_of_vms(frame: Frame) -> list[CheckRow]:
    """One row for each group of VMs that lack the same source for the same reason."""
    groups: dict[_Lack, list[VmRow]] = {}
    for vm, lack in _lacks(frame):
        groups.setdefault(lack, []).append(vm)
    rows = []
    for (source, status, detail, kinds, has_fix), vms in groups.items():
        names = sorted(vm.name for vm in vms)
        reading = frame.sample.sources.get(source)
        rows.append(
            CheckRow(
                key=f"{source} {status} {detail}",
                kinds=kinds,
                lacks=f"{source} {status}: {name_some(names)}: {detail}",
                fix=(reading.fix or None) if reading and has_fix else None,
                source=source,
                vms=", ".join(names),
                vm_keys=tuple(vm.key for vm in vms),
            )
        )
    return rows


def _lacks(frame: Frame) -> Iterator[tuple[VmRow, _Lack]]:
    monitors, threads = frame.spans.monitors, frame.spans.of(THREADS)
    on_the_network = {d.key[0] for d in frame.vm_disks if is_on_the_network(d.file or "")}
    no_libvirt, no_qmp = _no_monitor(frame, LIBVIRT), _no_monitor(frame, QMP)
    processes = threads.after.vms if threads else {}
    no_vcpus = {key for key, process in processes.items() if not process.vcpus}
    for vm in frame.vms:
        if (spans := monitors.get(vm.key)) is None and vm.monitor_detail:
            can_have_one = vm.manager in ("incus", "lxd", "ganeti", None)
            yield vm, _Lack(QMP.name, MISSING, vm.monitor_detail, _MONITOR, can_have_one)
        elif spans is None:
            yield vm, no_libvirt if vm.manager in ("libvirt", "nova") else no_qmp
        elif (monitor := spans.monitor).status != OK:
            yield (
                vm,
                _Lack(spans.source, monitor.status, monitor.detail or "no answer yet", _MONITOR),
            )
        elif monitor.io is None and monitor.drives and vm.ios_per_s is None:
            yield (
                vm,
                _Lack(
                    spans.source,
                    PARTIAL,
                    monitor.detail or "no disk counters",
                    "disk-throttled, cpu-bound",
                ),
            )
        if vm.key in on_the_network:
            yield (
                vm,
                _Lack(SPACE.name, PARTIAL, "QEMU itself speaks to its storage", "disk-stalled"),
            )
        if vm.key in no_vcpus:
            why = "cannot tell which threads are vCPUs"
            yield vm, _Lack(THREADS.name, PARTIAL, why, "cpu-starved")


def _no_monitor(frame: Frame, source: Source[Monitors]) -> _Lack:
    reading = frame.sample.reading(source)
    if reading.data is None and reading.status not in (MISSING, UNUSED):
        return _Lack(source.name, reading.status, reading.detail or "no answer yet", _MONITOR)
    return _Lack(source.name, MISSING, "no monitor that vmtop can use", _MONITOR)
