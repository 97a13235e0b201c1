"""The whole agent, with guests on ZFS and on a thin pool that lies on md."""

import pytest

from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.processes import start_writer
from tests.support.pools import Breakable, kernel_name, members, until_health

RELAXED_LIMITS = True
POOL = "vg/data"
# The image of each guest, the KiB of each of its writes, and its stores.
GUESTS = {
    "zvol": ("/dev/zvol/tank/vm", 4, {"tank"}),
    "file": ("/tank/file.img", 12, {"tank"}),
    "thin": ("/dev/vg/thin", 4, {POOL, "md0"}),
    "thick": ("/dev/vg/thick", 12, {"md0"}),
}


@pytest.fixture(scope="module")
def host(hypervisor):
    vdevs = " ".join(Breakable(hypervisor, f"vdev-{d}", d, 0, 256).path for d in "abc")
    hypervisor.sh(f"""
        exec >/dev/null; modprobe zfs
        zpool create -O compression=off -O recordsize=16k tank raidz {vdevs}
        zfs create -s -V 64M tank/vm
        mdadm -q --create /dev/md0 --run --level 1 --raid-devices 2 --assume-clean --size 512M \\
            --bitmap none {spare_disk("d")} {spare_disk("slow")}
        vgcreate -q vg /dev/md0; lvcreate -q -L 128M -Zn --monitor n -T {POOL}
        lvcreate -q -V 64M --monitor n -T {POOL} -n thin; lvcreate -qy -Zn -L 64M -n thick vg
        truncate -s 64M /tank/file.img; udevadm settle
    """)
    for name, (image, kib, _) in GUESTS.items():
        start_writer(hypervisor, name, image, kib)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=8) as watch:
        yield watch


def test_each_store_sums_the_guests_above_it(host, watch):
    def is_complete(frame):
        assert all(frame.vm(vm)["ios_per_s"] > 0 for vm in GUESTS)
        healths = {row["name"]: row["health"] for row in frame["stores"]}
        return healths == dict.fromkeys(("tank", POOL, "md0"), "ok")

    frame = watch.until(is_complete)
    for store in frame["stores"]:
        sizes = {vm: 1024 * n for vm, (_, n, stores) in GUESTS.items() if store["name"] in stores}
        rates = {vm: size * frame.vm(vm)["ios_per_s"] for vm, size in sizes.items()}
        assert store["vms"] == ",".join(sorted(rates))
        assert store["bytes_per_s"] == pytest.approx(sum(rates.values()), rel=0.01)
        users = frame.rows("store_users", store=store["name"])
        assert {row["vm"]: row["bytes_pct"] for row in users} == pytest.approx(
            {vm: 100 * rate / sum(rates.values()) for vm, rate in rates.items()}, rel=0.01
        )
    assert frame.row("stores", name=POOL)["below"] == "md0"
    assert frame.row("store_users", vm="thin", store="md0")["through"] == POOL


def test_raidz_degrades_as_zpool_says(host, watch):
    host.sh("zpool offline -f tank vdev-b")
    until_health(watch, "tank", "degraded")
    frame = watch.until(lambda f: members(f, "tank")["/dev/mapper/vdev-b"] == "FAULTED")
    size, health = host.sh("zpool list -Hp -o size,health tank").split()
    tank = frame.row("stores", name="tank")
    assert (tank["layout"], tank["size_bytes"], health) == ("raidz1", int(size), "DEGRADED")


def test_a_degraded_array_leaves_the_pool_above_it_healthy(host, watch):
    host.sh(f"mdadm -q /dev/md0 --fail {spare_disk('slow')}")
    frame = until_health(watch, "md0", "degraded")
    assert members(frame, "md0")[kernel_name(host, spare_disk("slow"))] == "faulty"
    assert frame.row("stores", name=POOL)["health"] == "ok"


def test_a_thin_pool_whose_metadata_cannot_be_written(host, watch):
    host.sh("""
        read start length _ below < <(dmsetup table vg-data_tmeta)
        dmsetup reload vg-data_tmeta --table "$start $length flakey $below 0 1 1 error_writes"
        dmsetup resume --nolockfs vg-data_tmeta
        dd if=/dev/zero of=/dev/vg/thin bs=64k seek=1000 count=1 conv=fsync 2>/dev/null || :
    """)
    host.until("dmsetup status --noflush vg-data-tpool | grep ' ro '", "the pool to notice")
    until_health(watch, POOL, "read-only")
