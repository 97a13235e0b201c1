"""VMs that share the disks of a ZFS pool."""

import pytest

from tests.support.stepped_host import SteppedHost
from vmtop.sample.pools import Leg, ZfsPool, ZfsPools


@pytest.fixture
def stepped(host, monkeypatch):
    stepped = SteppedHost(host, monkeypatch)
    zvols, vdevs = {"zd0": "tank/db", "zd16": "tank/backup"}, (Leg("sda"), Leg("sdb"))
    pools = ZfsPools({"tank": ZfsPool("ONLINE", zvols, volumes=("0:44",), vdevs=vdevs)})
    stepped.sources = lambda tick: {"zfs": pools}
    return stepped


def said(frame):
    return [(row.kind, *row.victims, row.culprit) for row in frame.findings]


@pytest.mark.parametrize("places", [("zd0", "zd16"), ("0:44", "0:44"), ("0:44", "zd16")])
def test_a_flood_on_a_striped_pool_is_one_finding(stepped, places):
    for name, number in (("sda", "8:0"), ("sdb", "8:16")):
        stepped.disk(name, number).does(in_flight=20, iops=260, await_ms=80)
    for n, (name, place, iops) in enumerate(zip(("db", "backup"), places, (20, 500), strict=True)):
        if place.startswith("zd"):
            stepped.disk(place, f"230:{16 * n}").does(in_flight=2, iops=iops, await_ms=80)
        stepped.vm(name, place, filesystem="zfs").does(iops, await_ms=82)
    frame = stepped.run(7)[-1]
    assert said(frame) == [("disk-neighbour", "db", "backup")]
    assert frame.system[0].disk_ios_per_s == 520


def test_a_slow_zvol_on_idle_disks_is_reported_itself(stepped):
    stepped.disk("sda", "8:0").does(iops=5), stepped.disk("sdb", "8:16").does(iops=5)
    stepped.disk("zd0", "230:0").does(in_flight=1, iops=5, await_ms=200)
    stepped.vm("db", "zd0").does(5, await_ms=200)
    assert said(stepped.run(7)[-1]) == [("disk-saturated", "db", None)]
