"""Replays what the host tier saved of real pools, and mutates it."""

import contextlib
import gzip
import random
import re

import msgspec
import pytest

from tests.support.fuzz.mutate import mutate_bytes, mutate_text
from tests.support.pools import members
from tests.support.saved_hosts import FIXTURES, frames, unpack
from vmtop.cli.main import main
from vmtop.collectors.storage.pools import dm_targets, md, zfs, zfs_config
from vmtop.model.stores import pool_health
from vmtop.sample.pools import Array, ThinPool, ZfsPool

REPORT = gzip.decompress((FIXTURES / "zfs-resilver.nvlist.gz").read_bytes())


def table_and_status(name):
    return [line.split()[3:] for line in (FIXTURES / f"{name}.txt").read_text().splitlines()]


def test_the_report_of_a_resilver_says_what_zpool_said():
    pool, said = zfs_config.parse_pool(REPORT), (FIXTURES / "zfs-resilver.txt").read_text()
    leaves = re.findall(r"^\s+(/dev/\S+) +(\w+)", said, re.MULTILINE)
    assert [(vdev.name, vdev.state) for vdev in pool.vdevs] == leaves
    assert str(pool.size_bytes) == said.splitlines()[-1].split()[1]
    done_pct = float(re.search(r"([\d.]+)% done", said)[1])
    assert 100 * pool.scan.done / pool.scan.total == pytest.approx(done_pct, abs=0.02)
    assert (pool.layout, pool_health.zfs_health(pool)[0]) == ("mirror", "rebuilding")


def test_zfs_from_plain_files(pools):
    unpack("zfs", pools.host.root)
    row = pools.store("tank")
    assert (row.health, len(pools.members("tank")), row.used_pct) == ("ok", 2, None)
    zvols = {disk.label: disk.below for disk in pools.last.disks if disk.kind == "zvol"}
    assert zvols == dict.fromkeys(
        ("tank/vm-db", "tank/my vms/parted"), ",".join(pools.members("tank"))
    )


def test_a_thin_pool_from_plain_files(pools):
    unpack("thin", pools.host.root)
    row = pools.store("my-vg/data")
    assert (row.kind, row.health, row.size_bytes) == ("thin", None, 32 << 20)
    assert "control device" in row.detail
    (pool,) = pools.last.sample.sources["dm"].data.thin_pools.values()
    volumes = {disk.label for disk in pools.last.disks if disk.name in pool.volumes}
    assert volumes == {"my--vg-vm--100--disk--0", "my--vg-filler"}
    assert sorted(leg.role for leg in pool.legs) == ["data", "metadata"]


def test_a_rebuild_has_the_position_of_mdstat(pools):
    unpack("md-recovery", pools.host.root)
    done, total = re.search(
        r"\((\d+)/(\d+)\)", (pools.host.root / "proc/mdstat").read_text()
    ).groups()
    row = pools.store("md0", lambda row: row.rebuilt_pct == 100 * int(done) / int(total))
    assert (row.health, row.layout) == ("rebuilding", "raid5")
    assert sorted(pools.members("md0").values()) == ["faulty", "in_sync", "in_sync", "rebuilding"]


def test_a_lost_path_from_plain_files(pools):
    unpack("multipath-degraded", pools.host.root)
    assert pools.store("mpatha").health == "degraded"
    assert set(pools.members("mpatha").values()) == {"offline", None}


def test_status_lines():
    status = dm_targets.thin_status(table_and_status("thin-full")[1])
    assert (status.mode, status.data_used) == ("out_of_data_space", status.data_total)
    paths = dm_targets.multipath_paths(table_and_status("multipath-degraded")[1])
    assert sorted(state for _, state, _ in paths) == ["active", "failed"]
    table, status = table_and_status("lvm-raid-degraded")
    assert len(dm_targets.raid_images(table)) == 2
    assert dm_targets.raid_status(status) == ("raid1", ["in_sync", "faulty"], None)


RECORDED = [
    ("zfs", "tank", "ok", "db,part,web"),
    ("zfs-suspended", "sick", "stalled", "victim"),
    ("thin-hung", "my-vg/data", "stalled", "shop"),
    ("thin-full", "my-vg/data", "full", "shop"),
    ("multipath-queueing", "mpatha", "stalled", "mail"),
]


@pytest.mark.parametrize(("recording", "store", "health", "vms"), RECORDED)
def test_a_recording_and_its_anonymized_copy(tmp_path, recording, store, health, vms):
    frame = frames(recording)[-1]
    row = frame.row("stores", name=store)
    assert (row["health"], row["vms"]) == (health, vms)
    # udev can read no label on the failed disk of a pool that was suspended before vmtop started.
    assert members(frame, store) or recording == "zfs-suspended"
    copy = tmp_path / "copy.vmtop"
    assert main(["cut", str(FIXTURES / f"{recording}.vmtop"), "-o", str(copy), "--anonymize"]) == 0
    hidden = frames(copy)[-1]
    assert not re.search(r"tank|sick|my-+vg|my vms|mpatha|shaky|HARDDISK", str(hidden))

    def shapes(frame):
        fields = ("kind", "health", "vm_count", "used_pct", "own_ios_per_s")
        stores = [[row[name] for name in fields] for row in frame["stores"]]
        disks = [
            (row["name"], row["below"], (row["vms"] or "").count(",")) for row in frame["disks"]
        ]
        return sorted(map(str, stores)), disks

    assert shapes(hidden) == shapes(frame)


def assert_is_valid(value, kind):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind) == value


def test_mutated_reports_and_lines_fail_cleanly(tmp_path):
    unpack("md-recovery", tmp_path)
    mdstat = (tmp_path / "proc/mdstat").read_bytes()
    for seed in range(200):
        rng = random.Random(seed)

        def text(data, rng=rng):
            return mutate_text(data, rng).decode(errors="backslashreplace")

        def words(name, line):
            return text(" ".join(table_and_status(name)[line]).encode()).split()

        for array in md.parse_mdstat(text(mdstat)).values():
            assert_is_valid(array, Array)
            pool_health.array_health(array, "")
        zfs.syncing_s(text(b"8 100 S 0 0 0 0 0 1 1 1 0\n"), 10**9)
        with contextlib.suppress(ValueError):
            assert_is_valid(pool := zfs_config.parse_pool(mutate_bytes(REPORT, rng)), ZfsPool)
            pool_health.zfs_health(pool)
        with contextlib.suppress(ValueError):
            status = dm_targets.thin_status(words("thin-full", 1))
            pool_health.thin_health(ThinPool("", status=status), "")
        with contextlib.suppress(ValueError):
            dm_targets.multipath_paths(words("multipath-degraded", 1))
        with contextlib.suppress(ValueError):
            dm_targets.raid_images(words("lvm-raid-degraded", 0))
        with contextlib.suppress(ValueError):
            dm_targets.raid_status(words("lvm-raid-degraded", 1))
