"""FUSE, CephFS, SMB and other filesystems without a device."""

import msgspec
import pytest

from tests.support.remote_stores import RemoteHost
from vmtop.collectors.storage import mounts

FSID = "0a1b2c3d-0000-4000-8000-000000000001"


@pytest.fixture
def hv(host, monkeypatch):
    return RemoteHost(host, monkeypatch)


@pytest.mark.parametrize(
    ("mount", "kind", "name"),
    [
        ("fuse.glusterfs gl1:/vol rw", "glusterfs", "gl1:/vol"),
        ("fuse.glusterfs 192.0.2.1:vol rw", "glusterfs", "192.0.2.1:vol"),
        ("fuse.sshfs hunter2@box:/srv/a@b rw", "sshfs", "box:/srv/a@b"),
        ("fuse.sshfs hunter2@[2001:db8::1]: rw", "sshfs", "[2001:db8::1]:"),
        ("fuse.ceph-fuse ceph-fuse rw", "cephfs", "/mnt/x"),
        ("fuse ceph-fuse rw", "cephfs", "/mnt/x"),
        ("fuse /dev/fuse rw", "fuse", "/mnt/x"),
        (r"fuse /srv/my\040vms rw", "fuse", "/srv/my vms"),
        ("fuse curlftpfs#ftp://me:hunter2@box/vms rw", "fuse", "box:/vms"),
        ("fuse https://me:hun/t@er2@box:8443/dav?hunter2 rw", "fuse", "box:/dav"),
        ("fuse me:hunter2@box:/vms rw", "fuse", "box:/vms"),
        ("fuse.rclone :s3,secret=hunter2:bucket rw", "rclone", "/mnt/x"),
        ("ceph 192.0.2.1:6789,192.0.2.2:6789:/ rw,name=hunter2", "cephfs", "192.0.2.1,192.0.2.2:/"),
        ("ceph [2001:db8::1]:6789,[::2]:/vms rw", "cephfs", "[2001:db8::1],[::2]:/vms"),
        ("ceph m1:/vms rw,mds_namespace=fast", "cephfs", "m1:fast:/vms"),
        (f"ceph hunter2@{FSID}.fast=/ rw,mon_addr=m1:3300/m2:3300", "cephfs", "m1,m2:fast:/"),
        ("cifs //files/vms/a rw,username=hunter2", "cifs", "//files/vms/a"),
        ("smb3 //2001:db8::1/vms rw", "cifs", "//[2001:db8::1]/vms"),
        ("lustre 10.0.0.1@tcp:10.0.0.2@tcp:/big rw", "lustre", "10.0.0.1@tcp:10.0.0.2@tcp:/big"),
        ("gpfs gpfs0 rw", "gpfs", "/mnt/x"),
        ("newfs none rw", "newfs", "/mnt/x"),
    ],
)
def test_a_filesystem_is_named_by_its_source_without_credentials(hv, mount, kind, name):
    hv.vm(100, "web", "/mnt/x/a.raw", f"0:60 /mnt/x {mount}")
    (store,) = hv.step(2).values()
    assert (store.kind, store.name, store.volumes, store.health) == (kind, name, ("0:60",), None)
    assert store.detail
    assert b"hunter2" not in msgspec.json.encode(hv.reading("remote_fs"))


@pytest.mark.parametrize("kind", ["tmpfs", "zfs", "overlay", "hugetlbfs"])
def test_a_local_filesystem_without_a_device_is_no_remote_store(hv, kind):
    hv.vm(100, "web", "/mnt/x/a.raw", f"0:60 /mnt/x {kind} tank/vms rw")
    assert hv.step() == {}


def test_an_overlay_is_on_the_device_of_its_upper_layer(hv):
    hv.mount("8:1 / ext4 /dev/sda1 rw", r"8:17 /var/my\040lib xfs /dev/sdb1 rw")
    root = mounts.Mount("/", "0:60", "overlay", "overlay", r"rw,upperdir=/var/my\040lib/1/diff")
    assert mounts.device_of(root, hv.files.fs) == "8:17"
    assert mounts.device_of(root._replace(options="ro,lowerdir=/a:/b"), hv.files.fs) is None


def test_fuse_has_a_queue_if_its_connections_are_mounted(hv):
    hv.vm(100, "web", "/mnt/x/a.raw", "0:60 /mnt/x fuse.glusterfs gl1:/vol rw")
    assert hv.step()["gl1:/vol"].in_flight is None
    assert hv.reading("remote_fs").fix.startswith("mount -t fusectl")
    hv.write("sys/fs/fuse/connections/60/waiting", "7\n")
    store = hv.step()["gl1:/vol"]
    assert (store.in_flight, store.health, hv.reading("remote_fs").status) == (7, None, "ok")


def test_an_smb_share_has_counters_and_stalls_when_it_is_disconnected(hv):
    hv.mount("0:60 /mnt/a cifs //Files/vms/a rw", "0:61 /mnt/b cifs //Files/vms/a rw")
    for count, state in ((10, ""), (30, ""), (30, "\tDISCONNECTED ")):
        share = (
            f"\nSMBs: 9\nBytes read: 0  Bytes written: {count * 512}\nCreates: 9 total 9 failed"
            f"\nReads: 0 total 0 failed\nWrites: {count} total {count // 10} failed"
        )
        text = f"Resources in use\n1) \\\\files\\IPC${share}\n2) \\\\files\\vms{state}{share}\n"
        hv.write("proc/fs/cifs/Stats", text)
        store = hv.step()["//Files/vms/a"]
        assert store.health == ("stalled" if state else "ok")
        if (count, state) == (30, ""):
            assert (store.ios_per_s, store.bytes_per_s, store.errors_per_s) == (20, 10240, 2)


def ceph_client(hv, number, writes, mean_us, user="admin", blocklisted="false"):
    directory = f"sys/kernel/debug/ceph/{FSID}.client{number}"
    hv.write_all(
        directory,
        client_options=f"name={user},secret=<hidden>",
        status=f"instance: client.{number}\nblocklisted: {blocklisted}",
        metrics__latency=f"read 0 0 0 0 0\nwrite {writes} {mean_us} 1 9 1\nmetadata 7 9 1 9 1",
        metrics__size=f"read 0 0 0 0 0\nwrite {writes} 4096 1 9 {writes * 4096}",
    )
    if not (link := hv.files.root / directory / "bdi").is_symlink():
        link.symlink_to("../../bdi/ceph-1")


@pytest.mark.parametrize(("earlier", "await_ms"), [(100, 3.0), (10**7, None)])
def test_cephfs_has_a_latency_while_the_kernels_mean_is_exact_enough(hv, earlier, await_ms):
    hv.mount("0:60 /mnt/x ceph m1:/ rw,name=admin")
    ceph_client(hv, 8, 5, 5, user="other")
    ceph_client(hv, 7, earlier, 1000)
    assert hv.step()["m1:/"].health is None
    ceph_client(hv, 7, earlier + 100, (earlier * 1000 + 100 * 3000) // (earlier + 100))
    store = hv.step()["m1:/"]
    assert (store.health, store.ios_per_s, store.bytes_per_s) == ("ok", 100, 409_600)
    assert store.await_ms == await_ms
    hv.write(f"sys/kernel/debug/ceph/{FSID}.client7/osdc", "REQUESTS 2 homeless 0\n")
    assert [hv.step()["m1:/"].health for _ in range(3)] == ["ok", "ok", "stalled"]
    ceph_client(hv, 7, earlier + 100, 1000, blocklisted="true")
    assert hv.step()["m1:/"].health == "failed"


@pytest.mark.parametrize(("clients", "volumes"), [((7, 8), (60,)), ((7,), (60, 61))])
def test_cephfs_has_no_figures_if_its_client_is_ambiguous(hv, clients, volumes):
    hv.mount(*(f"0:{number} /mnt/{number} ceph m1:/ rw,name=admin" for number in volumes))
    for number in clients:
        ceph_client(hv, number, 5, 5)
    assert hv.step(2)["m1:/"].ios_per_s is None
    assert hv.reading("remote_fs").status == "partial"
