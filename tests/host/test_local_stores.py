"""Stores on local disks and filesystems, against findmnt and lsblk."""

import subprocess

import pytest

from tests.support.core import run
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import spare_disk
from tests.support.needs import need

IMAGES = {
    "db": "/dev/vg/db",
    "mail": "/dev/vg/mail",
    "web": "/mnt/xfs/web.img",
    "pod": "/mnt/merged/pod.img",
    "cache": "/mnt/memory/cache.img",
}


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh(f"""
        exec >/dev/null; vgcreate vg {spare_disk("a")}
        for name in db mail; do lvcreate -y -L 64M -n $name vg; done
        lvcreate -y -L 320M -n files vg; mkfs.xfs -q /dev/vg/files
        mount --mkdir /dev/vg/files /mnt/xfs; mkdir /mnt/xfs/{{lower,upper,work}}
        mount --mkdir -t overlay overlay /mnt/merged \\
            -o lowerdir=/mnt/xfs/lower,upperdir=/mnt/xfs/upper,workdir=/mnt/xfs/work
        mount --mkdir -t tmpfs -o size=80M tmpfs /mnt/memory
    """)
    for name, path in IMAGES.items():
        domains.disk_domain(hypervisor, name, path, "read", hz=4)
    return hypervisor


def test_volumes_and_filesystems_of_one_disk_are_neighbours(host):
    disk = host.sh(f"lsblk -dno KNAME {spare_disk('a')}").strip()
    with host.watch() as watch:
        frame = watch.until(lambda f: all(row["ios_per_s"] > 0 for row in f["stores"] or [None]))
        frame = watch.until(lambda f: f.row("stores", kind="overlay")["size_bytes"] > 0)
    assert {(row["kind"], row["name"], row["vms"], row["health"]) for row in frame["stores"]} == {
        ("disk", disk, "db,mail,pod,web", "ok"),
        ("xfs", "/mnt/xfs (vg-files)", "web", "ok"),
        ("overlay", "/mnt/merged (vg-files)", "pod", "ok"),
        ("tmpfs", "/mnt/memory", "cache", "ok"),
    }
    size, free = map(int, host.sh("findmnt -bno SIZE,AVAIL /mnt/xfs").split())
    used_pct = frame.row("stores", kind="xfs")["used_pct"]
    assert used_pct == pytest.approx(100 * (size - free) / size, abs=0.1)
    assert not frame.rows("unchecked", kinds="store health")
    host.record("local-stores", samples=5)


def test_btrfs_lies_on_all_its_devices_and_is_degraded_without_one(host):
    need("mkfs.btrfs")
    (directory := host.lab.path("-btrfs")).mkdir()
    files = [directory / name for name in ("one", "two")]
    run("truncate", "-s", "200M", *files)
    run("mkfs.btrfs", "-q", "--mixed", "-d", "raid1", "-m", "raid1", *files)
    host.write("/tmp/btrfs.tgz", subprocess.check_output(["tar", "-czSC", directory, "one", "two"]))
    one, two = host.sh("""
        cd /srv; tar -xf /tmp/btrfs.tgz; basename -a $(losetup -f --show one; losetup -f --show two)
    """).split()
    host.sh(f"mount --mkdir -o device=/dev/{two} /dev/{one} /mnt/btrfs")
    domains.disk_domain(host, "wiki", "/mnt/btrfs/wiki.img", "read", hz=4)
    with host.watch() as watch:
        store = watch.until(lambda f: f.row("stores", vms="wiki")).row("stores", kind="btrfs")
        assert (store["name"], store["health"]) == (f"/mnt/btrfs ({one}+{two})", "ok")
        host.sh(f"""
            virsh -q destroy wiki; umount /mnt/btrfs; losetup -d /dev/{two}
            mount -o degraded /dev/{one} /mnt/btrfs
        """)
        frame = watch.until(lambda frame: frame.row("stores", kind="btrfs")["health"] == "degraded")
    assert frame.row("store_members", works=False)["name"] == "devid 2"
    host.capture("btrfs-degraded", "/sys/fs/btrfs/*/devices/*", "/sys/fs/btrfs/*/devinfo/*/missing")
