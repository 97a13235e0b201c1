"""Which VMs and programs send requests to each device."""

import operator

from msgspec import Struct
from msgspec.structs import astuple

from vmtop.model.counters import per, total
from vmtop.model.host.programs import PROCESS, VM
from vmtop.model.spans import SAMPLED, Traced
from vmtop.model.storage.disks import DiskRow, traceable_numbers
from vmtop.model.tracing.latency import between
from vmtop.sample.disks import Disks
from vmtop.sample.trace import FTRACE, BlockTrace, DeviceUse, Share
from vmtop.sample.vms import Vm


class DiskUserRow(Struct, gc=False):
    key: tuple[str, str]  # The VM's key or the program's name, and the device.
    device: str
    name: str
    kind: str
    source: str
    ios_per_s: float
    bytes_per_s: float
    flushes_per_s: float | None
    queue_ms: float | None
    device_ms: float | None
    ios_pct: float | None = None
    bytes_pct: float | None = None


def derive_disk_users(
    trace: Traced[BlockTrace] | None, disks: Disks | None, totals: list[DiskRow], vms: dict[str, Vm]
) -> list[DiskUserRow]:
    if trace is None or disks is None:
        return []
    rows, traceable = [], traceable_numbers(disks.devices)
    for disk in totals:
        number = disks.devices[disk.name].number
        if number not in traceable or (new := trace.after.uses.get(number)) is None:
            continue
        if new.host.sampled and disk.ios_per_s is None:  # There is nothing to scale a sample to.
            continue
        shares, source = _grown(trace.before.uses.get(number), new), trace.label(new.host.sampled)
        scale = _to_diskstats(trace, number, disk, shares) if new.host.sampled else 1.0
        # ftrace's sector filter passes either all flushes or none.
        counts_flushes = source != FTRACE.name + SAMPLED
        users = [
            DiskUserRow(
                key=(key, disk.name),
                device=disk.name,
                name=vms[key].name if key in vms else key,
                kind=VM if key in vms else PROCESS,
                source=source,
                ios_per_s=scale * share.requests / trace.seconds,
                bytes_per_s=scale * share.size_bytes / trace.seconds,
                flushes_per_s=share.flushes / trace.seconds if counts_flushes else None,
                queue_ms=per(share.queue_ns, share.requests, 1e-6),
                device_ms=per(max(share.host_ns - share.queue_ns, 0), share.requests, 1e-6),
            )
            for key, share in shares.items()
            if key in vms or key not in new.vms
        ]
        ios, size = sum(row.ios_per_s for row in users), sum(row.bytes_per_s for row in users)
        for row in users:
            row.ios_pct, row.bytes_pct = (
                per(row.ios_per_s, ios, 100),
                per(row.bytes_per_s, size, 100),
            )
        rows += users
    return rows


def _grown(old: DeviceUse | None, new: DeviceUse) -> dict[str, Share]:
    was, shares = old.vms | old.programs if old else {}, {}
    for key, share in (new.vms | new.programs).items():
        grown = list(map(operator.sub, astuple(share), astuple(was.get(key, Share()))))
        if min(grown) >= 0 and any(grown):
            shares[key] = Share(*grown)
    return shares


def _to_diskstats(
    trace: Traced[BlockTrace], number: str, disk: DiskRow, shares: dict[str, Share]
) -> float:
    """The factor that scales sampled requests to the device's count in diskstats.

    The sample's own weights are not enough: a sequential load stays inside or outside the sampled
    sectors for a long time, and the weights ignore pauses in tracing.
    """
    requests = sum(share.requests for share in shares.values())
    size_bytes = sum(share.size_bytes for share in shares.values())
    true_bytes_per_s = total((disk.read_bytes_per_s, disk.write_bytes_per_s))
    if not (requests and size_bytes and disk.ios_per_s and true_bytes_per_s):
        return 1.0
    after = trace.after.devices.get(number)
    timed = between(trace.before.devices.get(number), after) if after else None
    with_sender = min(requests / timed.size, 1) if timed else 1
    # diskstats counts an empty flush as a write, so its request count is only an upper bound.
    return (
        with_sender * trace.seconds * min(true_bytes_per_s / size_bytes, disk.ios_per_s / requests)
    )
