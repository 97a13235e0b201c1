"""Guests on zvols and a dataset, against zpool and arcstat, in pools that break and hang."""

import base64
import gzip
import itertools

import pytest

from tests.support import pools
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.pools import Breakable, kernel_name, members, until_health

A, B, SLOW = map(spare_disk, ("a", "b", "slow"))
FILES = (
    *pools.SYSFS,
    *(f"/proc/spl/kstat/zfs/{file}" for file in ("arcstats", "*/state", "*/guid")),
    *("/dev/zvol/*/*", "/dev/zvol/*/*/*", "/run/udev/data/b8:*", "/run/udev/data/b230:*"),
)
POOL_STATS = """
import base64, sys
from vmtop.collectors.storage.pools import query_process, zfs_config
print(base64.b64encode(query_process.run(*zfs_config.query("/dev/zfs", "tank", 1 << 20))).decode())
"""


def signal(host, name, what):
    host.sh(f"kill -{what} $(cat /run/libvirt/qemu/{name}.pid)")


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(f"""
        modprobe zfs
        # zpool can partition a disk itself, but gives udev too little time on an emulated host.
        for disk in {A} {B} {SLOW}; do parted -s $disk mklabel gpt mkpart zfs 1MiB 2000MiB; done
        udevadm settle -t 500
        zpool create -f -o ashift=12 -O compression=off -O sync=always \\
            tank mirror {A}-part1 {B}-part1
        zfs create 'tank/my vms'
        zfs create -s -V 128M -o volblocksize=16k tank/vm-db
        zfs create -s -V 256M -o volblocksize=16k 'tank/my vms/parted'
        udevadm settle
        parted -s /dev/zvol/tank/my+vms/parted mklabel gpt mkpart disk 1MiB 129MiB
        udevadm settle
    """)
    domains.disk_domain(hypervisor, "db", "/dev/zvol/tank/vm-db")
    signal(hypervisor, "db", "STOP")
    domains.disk_domain(hypervisor, "web", "/tank/my vms/web.img")
    signal(hypervisor, "web", "STOP")
    domains.disk_domain(hypervisor, "part", "/dev/zvol/tank/my+vms/parted-part1", io=None)
    signal(hypervisor, "part", "STOP")
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with pools.PoolWatch(host) as watch:
        watch.until(lambda frame: frame.row("stores", name="tank")["vms"])
        yield watch


def save_report(host, name):
    host.write("/tmp/pool_stats.py", POOL_STATS)
    packed = base64.b64decode(host.sh("PYTHONPATH=/opt/vmtop/src python3 /tmp/pool_stats.py"))
    host.save(f"{name}.nvlist.gz", gzip.compress(packed, mtime=0))


def status(host, pool):
    """The state of each leaf, as `zpool status` prints it."""
    rows = (line.split() for line in host.sh(f"zpool status -P {pool}").splitlines())
    return {row[0]: row[1] for row in rows if row and row[0].startswith("/")}


def test_zvols_and_files_lie_on_the_pools_disks(host, watch):
    def is_complete(frame):
        return (
            frame.row("stores", name="tank")["vm_count"] == 3
            and frame.source("zfs")["status"] == "ok"
        )

    frame = watch.until(lambda f: is_complete(f) and f["system"][0]["disk_ios_per_s"] >= 0)
    tank, disks = frame.row("stores", name="tank"), [kernel_name(host, each) for each in (A, B)]
    assert (tank["kind"], tank["layout"], tank["vms"]) == ("zfs", "mirror", "db,part,web")
    assert (tank["health"], members(frame, "tank")) == ("ok", status(host, "tank"))
    zvol = frame.row("disks", label="tank/vm-db")
    assert zvol["name"] == kernel_name(host, "/dev/zvol/tank/vm-db")
    assert (zvol["below"], zvol["vms"]) == (",".join(f"{disk}1" for disk in disks), "db")
    assert frame.row("disks", label="tank/my vms/parted")["vms"] == "part"
    for disk in map(frame.disk, disks):
        assert (disk["vms"], disk["pool"]) == ("db,part,web", "tank")
    assert disks[0] in frame.row("vm_storage", vm="web")["devices"]
    physical = [row for row in frame["disks"] if row["kind"] == "disk"]
    assert frame["system"][0]["disk_ios_per_s"] == pytest.approx(
        sum(row["ios_per_s"] for row in physical), abs=0.1
    )
    watch.record("zfs")
    host.capture("zfs", *FILES)


def test_the_pools_io_is_that_of_zpool_iostat(host, watch):
    """Both see one burst of writes. Each of them reports a mean over its own interval."""
    host.sh("zpool sync tank; rm -f /tmp/iostat"), watch.next()
    lines = host.sh("""
        zpool iostat -Hp -Tu tank 10 >/tmp/iostat & until [ -s /tmp/iostat ]; do sleep 1; done
        dd if=/dev/zero of=/tank/burst bs=1M count=8 status=none; zpool sync tank
        end=$(($(wc -l </tmp/iostat) + 4))
        until [ $(wc -l </tmp/iostat) -ge $end ]; do sleep 3; done
        kill $!; head -n $((end / 2 * 2)) /tmp/iostat
    """).splitlines()
    times, reports = list(map(int, lines[::2])), [line.split() for line in lines[3::2]]
    spans = zip(itertools.pairwise(times), reports, strict=True)
    theirs = sum((end - start) * (int(row[5]) + int(row[6])) for (start, end), row in spans)
    frame = watch.next()
    ours = frame.row("stores", name="tank")["own_bytes_per_s"] * frame["interval_s"]
    print("zpool iostat:", theirs, "vmtop:", ours, lines)
    assert theirs > 14 << 20  # Once for each side of the mirror.
    assert ours == pytest.approx(theirs, rel=0.15)


def test_the_arc_is_that_of_arcstat_and_is_not_used_memory(host, watch):
    host.sh(f"""
        echo {64 << 20} >/sys/module/zfs/parameters/zfs_arc_min
        zfs create -o sync=disabled -o checksum=off tank/bulk
        dd if=/dev/zero of=/tank/bulk/file bs=1M count=128 status=none; zpool sync
    """)

    def agrees(_):
        size, target = map(int, host.sh("arcstat -p -f size,c").split()[-2:])
        used = int(host.sh("free -b | awk '/^Mem/ {print $2 - $7}'"))
        least = int(host.sh("awk '/^c_min/ {print $3}' /proc/spl/kstat/zfs/arcstats"))
        row = watch.fresh()["system"][0]
        print("arcstat:", size, target, "free:", used, "vmtop:", row)
        assert (row["arc_bytes"], row["arc_target_bytes"]) == pytest.approx(
            (size, target), rel=0.03
        )
        assert size - least > 60 << 20
        return row["memory_used_bytes"] == pytest.approx(used - (size - least), abs=30 << 20)

    watch.until(agrees)
    watch.next()
    hit_pct = host.sh("""
        (while head -c 1M /tank/bulk/file; do sleep 1; done) >/dev/null 2>&1 &
        arcstat -p -f hit% 5 2; kill $!
    """).split()[-1]
    ours = watch.next()["system"][0]["arc_hit_pct"]
    print("arcstat:", hit_pct, "vmtop:", ours)
    assert ours == pytest.approx(float(hit_pct), abs=5)


def test_size_and_fullness_are_those_of_zpool_list(host, watch):
    def agrees(frame):
        size, allocated = map(int, host.sh("zpool list -Hp -o size,alloc tank").split())
        tank = watch.fresh().row("stores", name="tank")
        print("zpool list:", size, allocated, "vmtop:", tank)
        assert tank["size_bytes"] == size
        return tank["used_pct"] == pytest.approx(100 * allocated / size, abs=0.1)

    watch.until(agrees)


def test_a_mirror_degrades_and_resilvers(host, watch):
    host.sh(f"zpool offline -f tank {B}-part1")
    frame = watch.until(lambda frame: members(frame, "tank") == status(host, "tank"))
    assert frame.row("stores", name="tank")["health"] == "degraded"
    assert "FAULTED" in frame.row("stores", name="tank")["detail"]
    parameters = "/sys/module/zfs/parameters"
    host.sh(f"""
        echo 1000 >{parameters}/zfs_resilver_min_time_ms; echo 1 >{parameters}/zfs_scan_legacy
        echo 131072 | tee {parameters}/zfs_{{scan_vdev,vdev_aggregation}}_limit
        zpool replace tank {B}-part1 {SLOW}-part1
    """)
    watch.until(lambda frame: frame.row("stores", name="tank")["rebuilt_pct"] > 0)
    host.sh(f"echo 1 >{parameters}/zfs_scan_suspend_progress")

    def agrees(_):
        done_pct = float(host.sh("zpool status tank | grep -oP '[0-9.]+(?=% done)'"))
        tank = watch.fresh().row("stores", name="tank")
        print("zpool status:", done_pct, "vmtop:", tank)
        assert (tank["health"], tank["activity"]) == ("rebuilding", "resilver")
        return tank["rebuilt_pct"] == pytest.approx(done_pct, abs=0.02)

    watch.until(agrees)
    save_report(host, "zfs-resilver")
    host.save("zfs-resilver.txt", host.sh("zpool status -Pp tank; zpool list -Hp tank"))
    host.sh(f"echo 0 >{parameters}/zfs_scan_suspend_progress; zfs destroy tank/bulk")
    until_health(watch, "tank", "ok")


@pytest.fixture(scope="module")
def sick(host, watch):
    """A second pool, with a guest, on a disk that can break."""
    disk = Breakable(host, "shaky", "c")
    host.sh(f"""
        zpool create -O sync=always sick {disk.path}; zfs create -s -V 128M sick/vm; udevadm settle
    """)
    pools.plain_guest(host, "victim", "/dev/zvol/sick/vm")
    watch.until(lambda frame: members(frame, "sick") == {disk.path: "ONLINE"})
    return disk


def write_in_background(host):
    host.sh("systemd-run -q dd if=/dev/urandom of=/sick/file bs=4k count=1 conv=fsync")


def assert_harmless(host, watch):
    frame = pools.assert_keeps_pace(watch)
    assert pools.blocked_threads(host) == []
    assert frame.row("stores", name="tank")["used_pct"] is not None
    assert frame.row("stores", name="sick")["vms"] == "victim"
    # These need the lock of all pools.
    host.sh("zfs create -o canmount=off tank/new; zfs destroy tank/new; zpool status tank")


def test_a_pool_whose_disk_hangs_is_stalled_and_is_not_asked(host, watch, sick):
    sick.hang(), write_in_background(host)
    frame = watch.until(lambda frame: "syncing" in frame.row("stores", name="sick")["detail"])
    assert frame.row("stores", name="sick")["health"] == "stalled"
    assert host.sh("cat /proc/spl/kstat/zfs/sick/state").strip() == "ONLINE"
    assert_harmless(host, watch)
    sick.repair()
    until_health(watch, "sick", "ok")


def test_a_suspended_pool_harms_nothing(host, watch, sick):
    sick.fail(), write_in_background(host)
    watch.until(lambda frame: "SUSPENDED" in frame.row("stores", name="sick")["detail"])
    assert_harmless(host, watch)
    watch.restart()  # Too late to ask ZFS.
    frame = watch.until(lambda frame: frame.row("stores", name="sick")["vms"])
    watch.fresh(), watch.record("zfs-suspended")
    assert frame.row("stores", name="sick")["health"] == "stalled"
    sick.repair()
    host.sh("zpool clear sick")
    assert host.sh("dd if=/dev/urandom of=/sick/file bs=4k count=1 conv=fsync 2>&1")
    watch.until(lambda frame: frame.row("stores", name="sick")["health"] != "stalled")
