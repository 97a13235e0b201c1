"""ZFS on hosts of plain files, which have no /dev/zfs to ask."""

import time

import pytest

from vmtop.collectors.storage.pools import zfs
from vmtop.collectors.storage.pools.child_queries import ChildQueries

KSTATS = "proc/spl/kstat/zfs"
HEAD = "txg birth state ndirty nread nwritten reads writes otime qtime wtime stime\n"


def label(pool, guid):
    return f"E:ID_FS_TYPE=zfs_member\nE:ID_FS_LABEL={pool}\nE:ID_FS_UUID={guid}\n"


def txgs(syncing_s):
    born_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - round(syncing_s * 1e9) - 30
    return f"{HEAD}7 1 C 0 0 0 0 0 1 1 1 1\n8 {born_ns} S 0 0 0 0 0 10 10 10 0\n"


@pytest.fixture
def tank(pools):
    pools.host.write(f"{KSTATS}/tank/state", "ONLINE\n")
    for number, name in enumerate(("sda", "sdb", "sdc")):
        pools.disk(name, f"8:{16 * number}")
    pools.disk("sda1", "8:1", whole=False, udev=label("tank", 1))
    pools.disk("sdb1", "8:17", whole=False, udev=label("tank", 1))
    pools.disk("zd0", "230:0")
    pools.disk("zd0p1", "230:1", whole=False, udev=label("tank", 2))  # The guest's own pool.
    pools.link("dev/zvol/tank/my+vms/db", "../../../zd0")
    pools.link("dev/zvol/tank/my+vms/db-part1", "../../../zd0p1")
    return pools


def guest(pools, pid, name, file, mount="1 0 0:44 / /tank rw - zfs tank/vms rw\n"):
    pools.host.qemu(pid, name, "-drive", f"file={file},id=vda", fds={20: file})
    pools.host.write(f"proc/{pid}/fdinfo/20", "flags:\t02\nmnt_id:\t1\n")
    pools.host.write(f"proc/{pid}/mountinfo", mount)


def test_partitions_of_zvols_and_files_lie_on_the_pools_disks(tank):
    guest(tank, 100, "db", "/dev/zd0p1"), guest(tank, 200, "web", "/tank/web.raw")
    row = tank.store("tank")
    assert (row.health, row.vms, row.below, row.used_pct) == ("ok", "db,web", "sda,sdb", None)
    disks = {disk.name: disk for disk in tank.last.disks}
    assert (disks["zd0"].label, disks["zd0"].below) == ("tank/my vms/db", "sda1,sdb1")
    assert [disks[name].vms for name in ("zd0", "sda", "sdb", "sdc")] == [
        "db",
        *["db,web"] * 2,
        None,
    ]
    assert [name for name, disk in disks.items() if disk.in_total] == ["sda", "sdb", "sdc"]
    assert [disks[name].pool for name in ("zd0", "sda", "sdc")] == ["tank", "tank", None]
    assert tank.last.sample.sources["zfs"].status == "partial"


def test_a_loop_device_on_a_dataset_is_counted_once(tank):
    tank.host.write("proc/mountinfo", "1 0 0:44 / /tank rw - zfs tank rw\n")
    tank.disk("loop0", "7:0", loop__backing_file="/tank/file")
    loop = next(disk for disk in tank.frame().disks if disk.name == "loop0")
    assert (loop.in_total, loop.below, loop.label) == (False, "sda1,sdb1", "/tank/file")


@pytest.mark.parametrize(("guid", "below"), [("1", "sda,sdb"), (None, None)])
def test_another_pool_of_the_same_name_is_told_apart_or_nothing_is_said(tank, guid, below):
    tank.disk("sdd", "8:48", udev=label("tank", 3))
    if guid:
        tank.host.write(f"{KSTATS}/tank/guid", guid)
    assert tank.store("tank").below == below


def test_the_paths_under_a_multipath_vdev_are_no_members(tank):
    tank.disk("sdd", "8:48", udev=label("tank", 1))
    tank.host.write("sys/class/block/sdd/holders/dm-0", "")
    tank.store("tank")
    assert list(tank.members("tank")) == ["sda1", "sdb1"]


def test_udev_names_a_zvol_where_dev_is_missing(tank):
    tank.disk("zd16", "230:16", udev="S:zvol/other/vm@snap\n")
    assert tank.store("other").health is None
    assert next(d.label for d in tank.last.disks if d.name == "zd16") == "other/vm@snap"


@pytest.mark.parametrize(("disks", "below"), [(["sda"], "sda"), (["sda", "sdb"], None)])
def test_a_nameless_zvol_has_an_unknown_pool(pools, disks, below):
    for number, name in enumerate(disks):
        pools.disk(name, f"8:{16 * number}")
    pools.disk("zd0", "230:0"), guest(pools, 100, "db", "/dev/zd0")
    row = pools.store("unknown pool")
    assert (row.health, row.vms, row.below, row.own_ios_per_s) == (None, "db", below, None)
    assert [disk.name for disk in pools.last.disks if disk.in_total] == disks


@pytest.mark.parametrize(
    ("state", "history", "asked", "health"),
    [
        ("ONLINE", 0, True, "ok"),
        ("DEGRADED", 0, True, "degraded"),
        ("ONLINE", 6, False, "ok"),
        ("ONLINE", 11, False, "stalled"),
        ("ONLINE", None, False, "ok"),
        ("SUSPENDED", 0, False, "stalled"),
        ("FAULTED", 0, False, "failed"),
        ("TRANSITIONING", 0, False, None),
    ],
)
def test_only_a_pool_that_syncs_is_asked(tank, monkeypatch, state, history, asked, health):
    keys = set()
    monkeypatch.setattr(ChildQueries, "poll", lambda _, queries: keys.update(queries) or {})
    tank.host.write(f"{KSTATS}/tank/state", state)
    for _ in range(2):
        tank.host.write(f"{KSTATS}/tank/txgs", HEAD if history is None else txgs(history))
        row = tank.store("tank")
    assert ("tank" in keys, row.health) == (asked, health)


def test_the_age_of_a_sync():
    assert zfs.syncing_s(f"{HEAD}9 5 O 0 0 0 0 0 0 0 0 0\n", 10**12) == 0
    lines = f"{HEAD}8 {10**9} S 0 0 0 0 0 {5 * 10**9} 0 0 0\n9 5 O 0 0 0 0 0 0 0 0 0\n"
    assert zfs.syncing_s(lines, 8 * 10**9) == 2
