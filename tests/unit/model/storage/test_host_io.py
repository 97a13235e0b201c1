"""The disk figures of VMs that have no monitor."""

import pytest
from msgspec.structs import replace

from tests.support.samples import disk, last_frame, sample
from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.sample.disks import Disks
from vmtop.sample.resources import CgroupIo, IoCounters
from vmtop.sample.trace import BlockTrace, DeviceUse, Latencies, Share, Trace
from vmtop.sample.vms import Drive, Image, Vm, Vms

STACK = {
    "sda": ("8:0", "disk", ()),
    "sda1": ("8:1", "partition", ("sda",)),
    "sda2": ("8:2", "partition", ("sda",)),
    "sdb": ("8:16", "disk", ()),
    "lv": ("253:0", "dm", ("sda2",)),
    "crypt": ("253:1", "dm", ("sda2",)),
    "md0": ("9:0", "md", ("sda2", "sdb")),
    "zd0": ("230:0", "zvol", ()),
}


def frame_of(places, cgroup=None, traced=None, buffered=(), no_monitor="Incus holds it"):
    """`places` has the device of each disk, and `cgroup` and `traced` the IOPS on each device."""
    images = {f"/{n}": Image(STACK[p][0] if p else None) for n, p in enumerate(places)}
    drives = {path: Drive(path) for path in images}
    vm = Vm(1, "db", drives=drives, images=images, buffered_images=buffered, no_monitor=no_monitor)

    def at(tick):
        devices = {name: disk(*each, reads=tick * 500) for name, each in STACK.items()}
        devices["lv"] = replace(devices["lv"], layout=replace(devices["lv"].layout, is_lv=True))
        sources = {"vms": Vms({"k": vm}), "diskstats": Disks(devices)}
        if cgroup is not None:
            own = {
                STACK[n][0]: IoCounters(tick * i, tick * i * 512, 0, 0) for n, i in cgroup.items()
            }
            sources["cgroup_io"] = CgroupIo({"k": own})
        if traced is not None:
            none = Latencies({}, None, False)
            shares = {
                n: Share(tick * i, tick * i * 512, 0, tick * i * 2 * 10**6)
                for n, i in traced.items()
            }
            uses = {
                STACK[n][0]: DeviceUse(none, none, {"k": s}, {}, 0, 0, ())
                for n, s in shares.items()
            }
            sources["bpf"] = Trace(None, BlockTrace(0, {}, uses))
        return sample(tick, **sources)

    return last_frame(at(1), at(2))


@pytest.mark.parametrize(
    ("places", "cgroup", "whole", "each"),
    [
        (["lv"], {"lv": 10, "sda": 10}, 10, [10]),
        (["md0"], {"md0": 10, "sda": 10, "sdb": 10}, 10, [10]),
        (["sda1", "sdb"], {"sda": 10, "sdb": 5}, 15, [10, 5]),
        (["sda1", "sda1"], {"sda": 10}, 10, [None, None]),
        (["lv", "sda1"], {"lv": 10, "sda": 15}, 15, [10, None]),
        (["md0", "sda1"], {"md0": 10, "sda": 15, "sdb": 10}, None, [10, None]),
        (["sdb", None], {"sdb": 5, "sda": 99}, None, [5, None]),  # One is on NFS.
        (["sdb"], {"sda": 99}, 0, [0]),
    ],
)
def test_a_cgroup_counts_stacked_devices_once(places, cgroup, whole, each):
    frame = frame_of(places, cgroup)
    assert (frame.vms[0].ios_per_s, [row.ios_per_s for row in frame.vm_disks]) == (whole, each)
    assert frame.vms[0].io_source == (None if whole is None else "cgroup")
    assert (frame.vms[0].await_ms, frame.layers) == (None, [])


@pytest.mark.parametrize(
    ("place", "buffered", "ios_per_s"),
    [
        ("sda1", False, 20),
        ("lv", False, 20),
        ("sda1", True, None),
        ("crypt", False, None),
        ("md0", False, None),
        ("zd0", False, None),
        ("sdb", False, None),  # It is busy, and the trace has none of its requests.
    ],
)
def test_a_trace_is_used_only_if_the_vm_itself_sends_the_requests(place, buffered, ios_per_s):
    (vm,) = frame_of([place], traced={"sda": 20}, buffered=("/0",) * buffered).vms
    expected = (20, 2, "bpf") if ios_per_s else (None, None, None)
    assert (vm.ios_per_s, vm.await_ms, vm.io_source) == expected


def test_a_buffered_disk_costs_only_its_own_figures_and_the_sum():
    frame = frame_of(["sda1", "sdb"], traced={"sda": 20, "sdb": 3}, buffered=("/1",))
    assert [row.ios_per_s for row in (*frame.vms, *frame.vm_disks)] == [None, 20, None]


def test_a_trace_times_what_a_cgroup_counts():
    frame = frame_of(["lv"], {"lv": 21, "sda": 21}, {"sda": 20})
    (vm,), (drive,) = frame.vms, frame.vm_disks
    assert (vm.ios_per_s, vm.await_ms, vm.io_source) == (21, 2, "cgroup")
    assert (drive.read_bytes_per_s, drive.writes_per_s, drive.source) == (21 * 512, 0, "cgroup")
    assert (vm.monitor, vm.monitor_status, vm.monitor_detail) == (None, "missing", "Incus holds it")
    assert any("Incus holds it" in row.lacks for row in blind_spots(frame))
