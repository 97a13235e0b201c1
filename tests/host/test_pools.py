"""Thin pools, md and multipath, against lvs, mdadm and multipath."""

import json
import re

import pytest

from tests.support import pools
from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.host import spare_disk
from tests.support.pools import Breakable, kernel_name, members, until_health

POOL, IQN = "my-vg/data", "iqn.2026-01.example:san"
VOLUME = "/dev/my-vg/vm-100-disk-0"
MD_FILES = (
    "/proc/mdstat",
    *(f"/sys/block/md*/md/{file}" for file in ("level", "array_state", "raid_disks", "degraded")),
    *(f"/sys/block/md*/md/{file}" for file in ("layout", "sync_*", "metadata_version")),
    *(f"/sys/block/md*/md/dev-*/{file}" for file in ("state", "slot", "errors")),
)


@pytest.fixture(scope="module")
def watch(hypervisor):
    with pools.PoolWatch(hypervisor) as watch:
        yield watch


@pytest.fixture(scope="module")
def pv(hypervisor, watch):
    disk = Breakable(hypervisor, "pv", "d", 256)
    hypervisor.sh(f"""
        vgcreate -q my-vg {disk.path}; lvcreate -q -L 32M -Zn -T {POOL}
        lvchange -q --monitor n {POOL}
        for name in vm-100-disk-0 filler; do lvcreate -q -V 256M -T {POOL} -n $name; done
        dd if=/dev/zero of=/dev/my-vg/filler bs=1M count=4 oflag=direct status=none
    """)
    domains.boot_sector(hypervisor, VOLUME, "write")
    pools.plain_guest(hypervisor, "shop", VOLUME, options="")
    return disk


def lvs(host, name, fields):
    report = json.loads(host.sh(f"lvs --reportformat json --units b --nosuffix -o {fields} {name}"))
    return report["report"][0]["lv"][0]


def save_status(host, name, device):
    host.save(f"{name}.txt", host.sh(f"dmsetup table {device}; dmsetup status --noflush {device}"))


def test_a_thin_pool_is_as_full_as_lvs_says(hypervisor, watch, pv):
    watch.until(lambda frame: frame.row("disks", vms="shop", kind="dm")["writes_per_s"] > 0)
    hypervisor.sh("kill -STOP $(cat /run/shop.pid)")

    def agrees(_):
        truth = lvs(hypervisor, POOL, "lv_size,data_percent,metadata_percent")
        row = watch.fresh().row("stores", name=POOL)
        print("lvs:", truth, "vmtop:", row)
        assert (row["kind"], row["health"], row["vms"]) == ("thin", "ok", "shop")
        assert row["below"] == kernel_name(hypervisor, spare_disk("d"))
        figures = row["size_bytes"], row["used_pct"], row["metadata_used_pct"]
        return figures == pytest.approx(tuple(map(float, truth.values())), abs=0.01)

    assert set(members(watch.until(agrees), POOL)) == {f"{POOL}_tdata", f"{POOL}_tmeta"}
    hypervisor.capture("thin", *pools.SYSFS)


def test_a_thin_pool_whose_disk_hangs_blocks_only_one_child(hypervisor, watch, pv):
    other = Breakable(hypervisor, "pv2", "d", 768, 64)
    hypervisor.sh(f"vgcreate -q other {other.path}; lvcreate -q -L 32M -T other/pool")
    until_health(watch, "other/pool", "ok")
    # A new block that is not yet committed, and then a flush, which must commit it.
    hypervisor.sh("""
        dmsetup suspend --nolockfs my--vg-data_tmeta
        systemd-run -q dd if=/dev/zero of=/dev/my-vg/filler bs=1M seek=30 count=1 conv=fsync
    """)
    frame = until_health(watch, POOL, "stalled")
    assert frame.row("stores", name=POOL)["used_pct"] is None
    frame = pools.assert_keeps_pace(watch)
    assert pools.blocked_threads(hypervisor) == ["query"]
    assert frame.row("stores", name="other/pool")["health"] == "ok"
    watch.record("thin-hung")
    watch.restart()
    until_health(watch, POOL, "stalled"), until_health(watch, "other/pool", "ok")
    hypervisor.sh("dmsetup resume my--vg-data_tmeta")
    until_health(watch, POOL, "ok")
    assert pools.blocked_threads(hypervisor) == []


def test_a_full_thin_pool_queues_and_then_fails_writes(hypervisor, watch, pv):
    hypervisor.sh("""
        echo 0 >/sys/module/dm_thin_pool/parameters/no_space_timeout
        systemd-run -q dd if=/dev/zero of=/dev/my-vg/filler bs=1M count=40 oflag=direct
    """)
    row = until_health(watch, POOL, "full").row("stores", name=POOL)
    assert (row["used_pct"], row["detail"][-4:]) == (100, "wait")
    hypervisor.until(f"lvs -o lv_health_status {POOL} | grep out_of_data", "lvs to agree")
    pools.assert_keeps_pace(watch)
    assert pools.blocked_threads(hypervisor) == []
    watch.record("thin-full")
    save_status(hypervisor, "thin-full", "my--vg-data-tpool")
    hypervisor.sh(f"lvextend -q -L 80M {POOL}")
    assert until_health(watch, POOL, "ok").row("stores", name=POOL)["size_bytes"] == 80 << 20


def detail(host, array):
    text = host.sh(f"mdadm --detail {array}")
    return dict(re.findall(r"^ *(\w[\w ]*?) : (.*?) *$", text, re.MULTILINE))


def test_an_array_degrades_and_rebuilds(hypervisor, watch):
    disks = [Breakable(hypervisor, f"leg{n}", "c", 512 + 256 * n, 256) for n in range(4)]
    paths, names = [d.path for d in disks], [kernel_name(hypervisor, d.path) for d in disks]
    hypervisor.sh(f"""
        mdadm -q --create /dev/md0 --run --level 5 --raid-devices 3 --assume-clean \\
            --size 64M --bitmap internal {" ".join(paths[:3])}
        echo 100 >/sys/block/md0/md/sync_speed_min; echo 200 >/sys/block/md0/md/sync_speed_max
    """)
    pools.plain_guest(hypervisor, "wiki", "/dev/md0")
    row = watch.until(lambda f: f.row("stores", name="md0")["vms"]).row("stores", name="md0")
    truth = detail(hypervisor, "/dev/md0")
    assert (row["health"], row["layout"], row["vms"]) == ("ok", truth["Raid Level"], "wiki")
    assert row["size_bytes"] == int(truth["Array Size"].split()[0]) * 1024
    disks[0].fail()
    hypervisor.sh("dd if=/dev/zero of=/dev/md0 bs=1M count=2 oflag=direct status=none")
    frame = until_health(watch, "md0", "degraded")
    assert members(frame, "md0") == dict(zip(names, ("faulty", "in_sync", "in_sync"), strict=False))
    truth = detail(hypervisor, "/dev/md0")
    assert ("degraded" in truth["State"], truth["Failed Devices"]) == (True, "1")
    hypervisor.sh(f"mdadm -q /dev/md0 --add {paths[3]}")
    frame = watch.until(lambda frame: frame.row("stores", name="md0")["rebuilt_pct"] > 3)
    assert members(frame, "md0")[names[3]] == "rebuilding"

    def rebuilt_pct():
        return int(detail(hypervisor, "/dev/md0")["Rebuild Status"].split("%")[0])

    before, row, after = rebuilt_pct(), watch.fresh().row("stores", name="md0"), rebuilt_pct()
    print("mdadm:", before, after, "vmtop:", row)
    assert (row["health"], row["activity"]) == ("rebuilding", "recovery")
    assert (
        before <= row["rebuilt_pct"] <= after + 2
    )  # The kernel rounds a small array's share down.
    assert row["rebuild_bytes_per_s"] == pytest.approx(200 << 10, rel=0.5)
    hypervisor.capture("md-recovery", *pools.SYSFS, *MD_FILES)
    hypervisor.sh("echo 500000 >/sys/block/md0/md/sync_speed_max")
    until_health(watch, "md0", "ok")
    hypervisor.sh(f"""
        disks=/sys/block/md0/md; echo 200 >$disks/sync_speed_max; echo check >$disks/sync_action
        mdadm -q /dev/md0 --remove {paths[0]}
    """)
    frame = watch.until(lambda frame: frame.row("stores", name="md0")["activity"] == "check")
    assert frame.row("stores", name="md0")["health"] == "ok"
    disks[1].hang()
    pools.assert_keeps_pace(watch)
    assert "agent" not in pools.blocked_threads(hypervisor)
    disks[1].fail(), disks[2].fail()
    hypervisor.sh("dd if=/dev/zero of=/dev/md0 bs=1M count=8 oflag=direct 2>/dev/null || :")
    until_health(watch, "md0", "failed")
    assert re.search("FAILED|broken", detail(hypervisor, "/dev/md0")["State"])


def paths_of(host):
    """dm's state of each path, as `multipath -ll` prints it."""
    return dict(re.findall(r"\d+:\d+:\d+:\d+ +(sd\w+) +\S+ +(\w+)", host.sh("multipath -ll")))


@pytest.fixture
def lun(hypervisor):
    servers.iscsi_target(hypervisor, IQN, Breakable(hypervisor, "lun", "c", 1536, 128).path)
    hypervisor.write(
        "/etc/multipath.conf",
        "defaults {\nuser_friendly_names yes\nfind_multipaths on\nno_path_retry queue\n"
        "polling_interval 5\npath_grouping_policy multibus\n}\n",
    )
    hypervisor.sh(f"""
        modprobe dm_multipath; systemctl restart iscsid multipathd
        for portal in 127.0.0.1 127.0.0.2; do
            iscsiadm -m node -T {IQN} -p $portal -o new; iscsiadm -m node -T {IQN} -p $portal -l
        done
    """)
    hypervisor.until("[ $(multipath -ll | grep -c 'active ready') = 2 ]", "both paths")
    hypervisor.until("[ -b /dev/mapper/mpatha ]", "udev")


def test_the_paths_of_a_lun_fail(hypervisor, watch, lun):
    pools.plain_guest(hypervisor, "mail", "/dev/mapper/mpatha")
    frame = watch.until(lambda frame: frame.row("stores", name="mpatha")["vms"])
    row, (first, second) = frame.row("stores", name="mpatha"), sorted(paths_of(hypervisor))
    assert (row["kind"], row["health"], row["vms"]) == ("multipath", "ok", "mail")
    assert members(frame, "mpatha") == paths_of(hypervisor)
    hypervisor.sh(f"echo offline >/sys/block/{first}/device/state")
    hypervisor.until("multipath -ll | grep failed", "multipath to notice")
    frame = watch.fresh()
    assert frame.row("stores", name="mpatha")["health"] == "degraded"
    assert not frame.row("store_members", store="mpatha", name=first)["works"]
    assert frame.row("store_members", store="mpatha", name=second)["works"]
    save_status(hypervisor, "multipath-degraded", "mpatha")
    hypervisor.capture("multipath-degraded", *pools.SYSFS)
    hypervisor.sh(f"echo offline >/sys/block/{second}/device/state")
    row = until_health(watch, "mpatha", "stalled").row("stores", name="mpatha")
    assert "requests wait" in row["detail"]
    pools.assert_keeps_pace(watch)
    assert pools.blocked_threads(hypervisor) == []
    watch.record("multipath-queueing")
    hypervisor.sh("multipathd disablequeueing map mpatha")
    until_health(watch, "mpatha", "failed")
    hypervisor.sh(f"for d in {first} {second}; do echo running >/sys/block/$d/device/state; done")
    until_health(watch, "mpatha", "ok")
    assert set(paths_of(hypervisor).values()) == {"active"}
