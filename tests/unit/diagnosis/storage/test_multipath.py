"""One disk with several names gives one finding."""

import pytest

from tests.support.samples import disk, last_frame, probed_host, sample
from tests.support.stepped_host import WORKER, found
from vmtop.sample.disks import Disks

LAYOUTS = {
    "nvme0n1": {"nvme0c0n1": "0:0", "nvme0c1n1": "0:0"},
    "dm-0": {"sdb": "8:16", "sdc": "8:32"},
    "md0": {"sdb": "8:16", "sdc": "8:32"},
}


def stack(stepped, name):
    parts = [stepped.disk(*each) for each in LAYOUTS[name].items()]
    below = () if name.startswith("nvme") else LAYOUTS[name]
    return stepped.disk(name, "253:0", below, dm__uuid="mpath-3600a0980"), parts


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_slow_disk_is_reported_once(stepped, name):
    whole, parts = stack(stepped, name)
    whole.does(in_flight=16, iops=200, await_ms=80)
    for part in parts:
        part.does(in_flight=8, iops=100, await_ms=80)
    stepped.vm("db", name).does(200, 82)
    frame = stepped.run(5)[-1]
    assert [row.kind for row in frame.findings] == ["disk-saturated"]
    assert frame.system[0].disk_ios_per_s == 200


@pytest.mark.parametrize("head_counts", [True, False], ids=["new kernel", "old kernel"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_hung_disk_is_reported_once(stepped, name, head_counts):
    whole, parts = stack(stepped, name)
    whole.does(in_flight=2 * head_counts)
    for part in parts:
        part.does(in_flight=1)
    stepped.vm("db", name).blocked[WORKER] = "D", "io_schedule"
    (finding,) = stepped.run(5)[-1].findings
    assert f"{name} has 2 in flight and completes none" in finding.summary


def test_disks_that_share_only_a_boot_array_are_reported_apart(stepped):
    for name, number in LAYOUTS["md0"].items():
        stepped.disk(name, number).does(in_flight=8, iops=100, await_ms=80)
        stepped.vm(f"on-{name}", name).does(100, 82)
    stepped.disk("md0", "9:0", LAYOUTS["md0"])
    assert found(stepped.run(5)) == {("disk-saturated", "on-sdb"), ("disk-saturated", "on-sdc")}


def test_paths_that_share_a_number_do_not_each_get_the_trace_of_all():
    def host(tick):
        paths = Disks({name: disk(reads=tick) for name in ("nvme0c0n1", "nvme1c1n1")})
        return sample(tick, diskstats=paths, bpf=probed_host(tick).sources["bpf"])

    frame = last_frame(host(1), host(2))
    assert ([row.p99_ms for row in frame.disks], frame.disk_users) == ([None, None], [])


def test_a_zvol_is_not_added_to_its_pools_disks(stepped):
    stepped.disk("sda", "8:0").does(iops=100)
    stepped.disk("zd0", "230:0").does(iops=100)
    assert stepped.run(2)[-1].system[0].disk_ios_per_s == 100
