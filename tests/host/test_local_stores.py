"""Stores of QEMUs that have not started their guests, against findmnt, lsblk and gluster."""

import re
import subprocess

import pytest

from tests.support.core import run
from tests.support.hypervisor.host import spare_disk
from tests.support.hypervisor.qemu_state import Qemu
from tests.support.needs import need

RELAXED_LIMITS = True


def qemu(name, *files):
    drives = " ".join(f"-drive 'file={file},if=virtio,format=raw'" for file in files)
    return f"qemu-system-x86_64 -S -name {name} -m 16 -nodefaults -display none {drives}"


@pytest.fixture(scope="module")
def watch(hypervisor):
    with hypervisor.watch(interval_s=6) as watch:
        yield watch


def store(frame, kind):
    return frame.row("stores", kind=kind)


def test_a_qemu_in_another_network_namespace_has_its_round_trip(hypervisor, watch):
    hypervisor.sh(f"""
        ip netns add pod; ip -n pod link set lo up
        ip netns exec pod nbdkit --ipaddr ::1 memory 64M >/dev/null 2>&1
        systemd-run -q ip netns exec pod {qemu("pod", "nbd://[::1]/pod")}
    """)
    watch.until(lambda frame: frame.row("store_members", name="[::1]:10809")["rtt_ms"] > 0)


def test_volumes_and_filesystems_of_one_disk_are_neighbours(hypervisor, watch):
    files = ("/mnt/xfs/a.img", "/mnt/merged/b.img", "/mnt/memory/c.img")
    disk, size, free = hypervisor.sh(f"""
        exec 3>&1 >/dev/null; vgcreate vg {spare_disk("a")}
        lvcreate -y -L 64M -n mail vg; lvcreate -y -L 320M -n files vg; mkfs.xfs -q /dev/vg/files
        mount --mkdir /dev/vg/files /mnt/xfs; mkdir /mnt/xfs/{{lower,upper,work}}
        mount --mkdir -t overlay overlay /mnt/merged \\
            -o lowerdir=/mnt/xfs/lower,upperdir=/mnt/xfs/upper,workdir=/mnt/xfs/work
        mount --mkdir -t tmpfs -o size=80M tmpfs /mnt/memory; truncate -s 1M {" ".join(files)}
        systemd-run -q {qemu("mail", "/dev/vg/mail")}; systemd-run -q {qemu("web", *files)}
        lsblk -dno KNAME {spare_disk("a")} >&3; findmnt -bno SIZE,AVAIL /mnt/xfs >&3
    """).split()
    expected = {
        ("disk", disk, "mail,web", "ok"),
        ("xfs", "/mnt/xfs (vg-files)", "web", "ok"),
        ("overlay", "/mnt/merged (vg-files)", "web", "ok"),
        ("tmpfs", "/mnt/memory", "web", "ok"),
    }
    watch.until(
        lambda f: {(s["kind"], s["name"], s["vms"], s["health"]) for s in f["stores"]} >= expected
    )
    used_pct = pytest.approx(100 - 100 * int(free) / int(size), abs=0.1)
    watch.until(lambda frame: store(frame, "xfs")["used_pct"] == used_pct)


def test_btrfs_lies_on_all_its_devices_and_is_degraded_without_one(hypervisor, watch):
    need("mkfs.btrfs")
    (directory := hypervisor.lab.path("-btrfs")).mkdir()
    files = [directory / name for name in ("one", "two")]
    run("truncate", "-s", "200M", *files)
    run("mkfs.btrfs", "-q", "--mixed", "-d", "raid1", "-m", "raid1", *files)
    hypervisor.write(
        "/tmp/btrfs.tgz", subprocess.check_output(["tar", "-czSC", directory, "one", "two"])
    )
    hypervisor.sh(f"""
        cd /srv; tar -xf /tmp/btrfs.tgz; losetup /dev/loop1 one; losetup /dev/loop2 two
        mount --mkdir -o device=/dev/loop2 /dev/loop1 /mnt/btrfs; truncate -s 1M /mnt/btrfs/a.img
        systemd-run -q --unit wiki {qemu("wiki", "/mnt/btrfs/a.img")}
    """)
    found = store(watch.until(lambda frame: store(frame, "btrfs")["vms"] == "wiki"), "btrfs")
    assert (found["name"], found["health"]) == ("/mnt/btrfs (loop1+loop2)", "ok")
    hypervisor.sh("""
        systemctl stop wiki; umount /mnt/btrfs; losetup -d /dev/loop2
        mount -o degraded /dev/loop1 /mnt/btrfs
    """)
    hypervisor.capture(
        "btrfs-degraded", "/sys/fs/btrfs/*/devices/*", "/sys/fs/btrfs/*/devinfo/*/missing"
    )
    frame = watch.until(lambda frame: store(frame, "btrfs")["health"] == "degraded")
    assert frame.row("store_members", name="devid 2")["works"] is False


def test_a_gluster_volume_has_its_brick(hypervisor, watch):
    image = "gluster://192.0.2.1/images/a.img"
    status = hypervisor.sh(f"""
        ip address add 192.0.2.1/32 dev lo; mkdir /srv/brick; systemctl start glusterd
        gluster --mode=script volume create images 192.0.2.1:/srv/brick force
        gluster --mode=script volume start images; truncate -s 1M /srv/brick/a.img
        systemd-run -q {qemu("files", image)}; gluster volume status images
    """)
    frame = watch.until(lambda frame: store(frame, "gluster")["health"] == "ok")
    port = re.search(r"/srv/brick +(\d+)", status)[1]
    members = {(row["role"], row["name"]) for row in frame.rows("store_members", store="images")}
    assert members == {("server", "192.0.2.1:24007"), ("brick", f"192.0.2.1:{port}")}
    assert store(frame, "gluster")["images"] == "images/a.img"
    hypervisor.record("gluster", "-d", 6, samples=3)


def test_a_file_on_glusters_fuse_client_is_on_its_volume(hypervisor, watch):
    hypervisor.sh(f"""
        mount --mkdir -t glusterfs 192.0.2.1:/images /mnt/gluster; truncate -s 1M /mnt/gluster/b.img
        systemd-run -q --unit fuse {qemu("fuse", "/mnt/gluster/b.img")}
    """)
    frame = watch.until(lambda frame: store(frame, "glusterfs")["vms"] == "fuse")
    assert store(frame, "glusterfs")["name"] == "192.0.2.1:/images"
    hypervisor.sh("systemctl stop fuse; umount /mnt/gluster")


def test_no_query_crashes_a_qemu_whose_gluster_flush_has_failed(hypervisor, watch):
    """The driver then closes the image, and leaves its node without a driver."""
    hypervisor.sh("truncate -s 1M /srv/brick/c.img")
    drive = "file=gluster://192.0.2.1/images/c.img,if=none,id=d,format=raw"
    guest = Qemu(
        hypervisor, "shop", "-S", "-m", "16", "-drive", drive, "-device", "virtio-blk,drive=d"
    )

    def qemu_io(command):
        guest.qmp("human-monitor-command", **{"command-line": f'qemu-io d "{command}"'})

    qemu_io("write 0 4k")
    hypervisor.sh("gluster --mode=script volume stop images")
    qemu_io("flush")
    watch.until(lambda frame: frame.vm("shop")["monitor_status"] == "ok")
    watch.process.terminate()
    for options in ((), ("--blocking-queries",)):
        with hypervisor.watch(*options, interval_s=6) as later:
            later.until(
                lambda f: f.vm("shop")["monitor_status"] == "ok" and f.row("vm_disks", vm="shop")
            )
        assert guest.qmp("query-status")["status"] == "prelaunch"
    with pytest.raises(AssertionError):  # The state is the one in which this query is fatal.
        guest.qmp("query-block")
    hypervisor.until(f"! kill -0 {guest.pid}", "QEMU to crash")
