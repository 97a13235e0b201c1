"""Who uses each device, and who had the CPU for which a VM waited."""

import operator

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import at_most, growth, per
from vmtop.model.spans import Traced
from vmtop.sample.disks import Disks
from vmtop.sample.trace import BlockTrace, RunqTrace, Share
from vmtop.sample.vms import Vm

VM, PROCESS = "vm", "process"


class DiskUserRow(Struct, gc=False):
    key: tuple[str, str]  # The VM's key or the program's name, and the device.
    device: str
    name: str
    kind: str
    source: str
    ios_per_s: float
    bytes_per_s: float
    flushes_per_s: float
    queue_ms: float | None
    device_ms: float | None
    ios_pct: float | None = None
    bytes_pct: float | None = None


class CpuHolderRow(Struct, gc=False):
    key: tuple[str, str]  # The waiting VM's key, and the holder's key or name.
    vm: str
    holder: str
    kind: str
    held_pct: float
    share_pct: float | None
    source: str


def derive_disk_users(
    trace: Traced[BlockTrace] | None, disks: Disks | None, vms: dict[str, Vm]
) -> list[DiskUserRow]:
    if trace is None or disks is None:
        return []
    rows = []
    for name, disk in disks.devices.items():
        if (new := trace.after.uses.get(disk.number)) is None:
            continue
        old, users = trace.before.uses.get(disk.number), []
        was = old.vms | old.programs if old else {}
        for key, share in (new.vms | new.programs).items():
            grown = list(map(operator.sub, astuple(share), astuple(was.get(key, Share()))))
            if min(grown) >= 0 and any(grown) and (key in vms or key not in new.vms):
                source = trace.label(new.host.sampled)
                users.append(_user(key, name, vms.get(key), source, Share(*grown), trace.seconds))
        ios, size = sum(row.ios_per_s for row in users), sum(row.bytes_per_s for row in users)
        for row in users:
            row.ios_pct, row.bytes_pct = (
                per(row.ios_per_s, ios, 100),
                per(row.bytes_per_s, size, 100),
            )
        rows += users
    return rows


def _user(
    key: str, device: str, vm: Vm | None, source: str, share: Share, seconds: float
) -> DiskUserRow:
    return DiskUserRow(
        key=(key, device),
        device=device,
        name=vm.name if vm else key,
        kind=VM if vm else PROCESS,
        source=source,
        ios_per_s=share.requests / seconds,
        bytes_per_s=share.size_bytes / seconds,
        flushes_per_s=share.flushes / seconds,
        queue_ms=per(share.queue_ns, share.requests, 1e-6),
        device_ms=per(max(share.host_ns - share.queue_ns, 0), share.requests, 1e-6),
    )


def derive_cpu_holders(trace: Traced[RunqTrace] | None, vms: dict[str, Vm]) -> list[CpuHolderRow]:
    if trace is None:
        return []
    rows = []
    for key, new in trace.after.vms.items():
        if key not in vms or new == (old := trace.before.vms.get(key)):
            continue
        was = old.vms | old.programs if old else {}
        waited_ns = growth(old.waits.total_ns if old else 0, new.waits.total_ns)
        for holder, ns in (new.vms | new.programs).items():
            if (held_ns := growth(was.get(holder, 0), ns)) and (
                holder in vms or holder not in new.vms
            ):
                name, kind = (vms[holder].name, VM) if holder in vms else (holder, PROCESS)
                shares = held_ns / trace.seconds / 1e7, at_most(100, per(held_ns, waited_ns, 100))
                source = trace.label(new.waits.sampled)
                rows.append(CpuHolderRow((key, holder), vms[key].name, name, kind, *shares, source))
    return rows
