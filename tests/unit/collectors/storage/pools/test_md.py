"""md arrays, from sysfs and from /proc/mdstat."""

import pytest

from vmtop.collectors.storage.pools.md import parse_mdstat
from vmtop.model.stores.pool_health import array_health

RECOVERY = """Personalities : [raid1]
md0 : active raid1 sda[2] sdb[1]
      1046528 blocks super 1.2 [2/1] [_U]
      [==============>......]  recovery = 72.4% (758400/1046528) finish=0.0min speed=58338K/sec

unused devices: <none>
"""


def test_a_host_without_pools_uses_none_of_their_sources(pools):
    pools.disk("sda", "8:0")
    frame = pools.frame()
    assert {frame.sample.sources[name].status for name in ("zfs", "dm", "md")} == {"unused"}
    assert frame.stores == []


def test_mdstat_alone_is_enough(pools):
    pools.disk("sda", "8:0"), pools.disk("sdb", "8:16"), pools.disk("md0", "9:0", ["sda", "sdb"])
    pools.host.write("proc/mdstat", RECOVERY)
    row = pools.store("md0", lambda row: row.health)
    assert (row.health, row.layout, row.activity) == ("rebuilding", "raid1", "recovery")
    assert (round(row.rebuilt_pct, 1), row.rebuild_bytes_per_s) == (72.5, 58338 * 1024)
    assert (row.size_bytes, row.below) == (1046528 * 1024, "sda,sdb")


def test_sysfs_alone_is_enough(pools):
    files = {"level": "raid6", "array_state": "clean", "raid_disks": "4 (5)", "degraded": "1"}
    files |= {"sync_action": "recover", "sync_completed": "100 / 400", "sync_speed": "50"}
    legs = {"a": ("in_sync,write_mostly", 0), "b": ("faulty,write_error", "none")}
    legs |= {"c": ("spare", 1), "d": ("spare", "none")}
    for name, (state, slot) in legs.items():
        files |= {f"dev-sd{name}/state": state, f"dev-sd{name}/slot": str(slot)}
    pools.disk("md127", "9:127", **{f"md/{file}": text for file, text in files.items()})
    row = pools.store("md127")
    assert (row.health, row.rebuilt_pct, row.rebuild_bytes_per_s) == ("rebuilding", 25, 51200)
    states = {"sda": "in_sync", "sdb": "faulty", "sdc": "rebuilding", "sdd": "spare"}
    assert pools.members("md127") == states


def test_an_array_of_which_nothing_is_known_has_no_health(pools):
    pools.disk("md0", "9:0")
    assert pools.store("md0").health is None


def test_containers_and_stopped_arrays_are_no_stores(pools):
    pools.disk("md0", "9:0", md__array_state="clear", md__level="")
    pools.disk(
        "md1", "9:1", md__array_state="inactive", md__level="", md__metadata_version="external:imsm"
    )
    assert pools.frame().stores == []


@pytest.mark.parametrize(
    ("head", "rest", "health"),
    [
        ("active raid1 sdb[1] sda[0]", "[2/2] [UU]", "ok"),
        ("active raid1 sdb[1] sda[0](F)", "[2/1] [_U]", "degraded"),
        ("active raid1 sdc[2] sdb[1] sda[0](F)", "[2/2] [UU]", "ok"),
        ("active (auto-read-only) raid1 sdb[1] sda[0]", "[2/2] [UU]", "ok"),
        ("active (read-only) raid1 sdb[1] sda[0]", "[2/2] [UU]", "read-only"),
        ("active raid1 sdb[1] sda[0]", "[2/2] [UU]\n  resync=DELAYED", "rebuilding"),
        ("active raid1 sdb[1] sda[0]", "[2/2] [UU]\n  [>.] check =  1.0% (1/100) speed=1K", "ok"),
        ("active raid6 sda[0]", "[4/3] [UU_U]\n  [>.] check =  1.0% (1/100)", "degraded"),
        ("active raid0 sdb[1] sda[0]", "512k chunks", "ok"),
        ("broken raid0 sdb[1] sda[0]", "512k chunks", "failed"),
        ("inactive sdb[1](S)", "", "failed"),
        ("active raid5 sda[0]", "[3/1] [U__]", "failed"),
        ("active raid6 sda[0] sdb[1]", "[4/2] [UU__]", "degraded"),
        ("active raid10 sda[0] sdc[2]", "512K chunks 2 near-copies [4/2] [U_U_]", "degraded"),
        ("active raid10 sda[0] sdb[1]", "512K chunks 2 near-copies [4/2] [UU__]", "failed"),
    ],
)
def test_health(head, rest, health):
    array = parse_mdstat(f"md5 : {head}\n      100 blocks super 1.2 {rest}\n")["md5"]
    assert array_health(array, "")[0] == health


def test_a_container_is_known_from_mdstat_alone(pools):
    pools.disk("md126", "9:126"), pools.disk("md127", "9:127")
    pools.host.write(
        "proc/mdstat",
        "md126 : active raid1 sda[1] sdb[0]\n  100 blocks super external:/md127/0 [2/2] [UU]\n\n"
        "md127 : inactive sda[1](S) sdb[0](S)\n  10 blocks super external:imsm\n",
    )
    pools.store("md126", lambda row: row.health)
    assert [(row.name, row.health) for row in pools.last.stores] == [("md126", "ok")]
