"""The checks that cannot be made with the sources that there are."""

from vmtop.model.findings import CheckRow
from vmtop.model.frame import Frame
from vmtop.sample.core import OK, STARTING, UNUSED
from vmtop.sample.trace import BPF

_DISK = "disk-throttled, io-error, cpu-bound, unresponsive, migration-stuck"
_NEEDS = {
    "vms": "disk-neighbour, disk-saturated, disk-stalled, disk-filling, net-drops",
    "threads": "cpu-starved, iothread-starved, swapping",
    "diskstats": "disk-neighbour, disk-saturated, disk-stalled",
    "qmp": _DISK,
    "libvirt": _DISK,
    "exits": "exit-storm",
    "resources": "cpu-quota",
    "space": "disk-filling",
    "netdev": "net-drops",
    "links": "mtu",
    "fdb": "mac-flapping, fdb-missing",
}


def blind_spots(frame: Frame) -> list[CheckRow]:
    rows = [
        CheckRow(row.name, _NEEDS[row.name], f"{row.name} {row.status}: {row.detail}", row.fix)
        for row in frame.sources
        if row.name in _NEEDS and row.status not in (OK, UNUSED, STARTING)
    ]
    bpf = frame.sample.reading(BPF)
    if frame.vms and bpf.status != STARTING and not (bpf.data and bpf.data.locks):
        why = (
            "it needs Linux 5.19"
            if bpf.data
            else f"bpf {bpf.status}: {bpf.detail or 'not recorded'}"
        )
        rows.append(CheckRow(BPF.name, "lock-bound", why, bpf.fix or None))
    return rows
