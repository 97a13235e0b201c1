"""Replays what real NFS, FUSE, SMB, iSCSI, NVMe-oF and Ceph clients showed in the host tier."""

import re
import shutil

import pytest

from tests.support import saved_hosts
from tests.support.remote_stores import RemoteHost, store_of

NFS = "127.0.0.1:/srv/vms"
LUN, NAMESPACE = "iqn.2026-01.example:san lun 1", "nqn.2026-01.example:fast ns 7"


@pytest.fixture
def replay(host, monkeypatch):
    def unpack(name):
        saved_hosts.unpack(name, host.root)
        host.write("proc/1/net/dev", "")
        return RemoteHost(host, monkeypatch)

    return unpack


def test_a_slow_nfs_server_has_the_figures_of_mountstats(replay):
    hv = replay("nfs-slow")
    root = hv.files.root
    for name in ("before", "after"):
        shutil.copy(root / "tmp" / name, root / "proc/1/mountstats")
        store = hv.step()[NFS]
    header, line = re.search(r"write:(.*)\n(.*)", (root / "tmp/oracle").read_text()).groups()
    names, values = re.split(r"\s{2,}", header.strip()), re.split(r"\s{2,}", line.strip())
    oracle = {name: float(value.split()[0]) for name, value in zip(names, values, strict=True)}
    write = next(r for r in hv.frame.nfs_operations if (r.store, r.operation) == (NFS, "WRITE"))
    kib_per_op = write.bytes_per_s / write.ops_per_s / 1024
    assert (write.rtt_ms, write.await_ms, kib_per_op) == pytest.approx(
        (oracle["avg RTT (ms)"], oracle["avg exe (ms)"], oracle["kB/op"]), abs=0.001
    )
    assert (store.rtt_ms, store.health) == (write.rtt_ms, "ok")
    assert store.rtt_ms > 200


@pytest.mark.parametrize("missing", [(), ("sys/fs/nfs",), ("sys/fs/nfs", "sys/kernel/sunrpc")])
def test_a_stopped_nfs_server_is_stalled_with_the_sysfs_of_any_kernel(replay, missing):
    hv = replay("nfs-stopped")
    for directory in missing:
        shutil.rmtree(hv.files.root / directory)
    healths = {name: store.health for name, store in hv.step(3).items()}
    assert healths == {NFS: "stalled", "[::1]:/srv/old": None}


def test_lost_paths_are_read_from_sysfs(replay):
    stores = replay("remote-disks-lost-paths").step()
    for name, port in ((LUN, 3260), (NAMESPACE, 4420)):
        paths = {each.address: each.works for each in stores[name].members}
        assert paths == {f"127.0.0.1:{port}": True, f"127.0.0.2:{port}": False}
        assert (stores[name].health, stores[name].size_bytes) == ("degraded", 64 << 20)
    assert [store.name for store in stores.values() if store.kind == "nbd"] == ["nbd0"]


def test_guests_are_on_their_lun_namespace_and_nbd_device():
    frame = saved_hosts.frames("remote-disks-lost-paths")[-1]
    names = [store_of(frame, vm)["name"] for vm in ("db", "fast", "web")]
    assert names == [LUN, NAMESPACE, "nbd0"]


def test_mapped_images_and_cephfs_metrics_are_read_from_sysfs_and_debugfs(replay):
    hv = replay("kernel-ceph")
    stores = hv.step(2)
    assert [each.name for each in stores["vms"].members][:2] == ["a", "tenant/b"]
    assert (stores["127.0.0.1:files:/"].ios_per_s, hv.reading("remote_fs").status) == (0, "ok")


def test_krbd_and_librbd_guests_meet_on_their_pool():
    frame = saved_hosts.frames("kernel-ceph")[-1]
    assert store_of(frame, "mapped")["vms"] == "lib,mapped"
    assert [store_of(frame, vm)["kind"] for vm in ("kernel", "fuse")] == ["cephfs", "cephfs"]


def test_an_smb_share_is_read_from_proc(replay):
    store = replay("smb").step(2)["//localhost/vms"]
    assert (store.health, store.ios_per_s, store.bytes_per_s) == ("ok", 0, 0)


def test_only_the_fuse_filesystem_whose_daemon_has_stopped_is_stalled():
    frame = saved_hosts.frames("fuse-stopped")[-1]
    stores = [store_of(frame, vm) for vm in ("bound", "gluster", "ssh")]
    assert [(store["name"], store["health"]) for store in stores] == [
        ("/srv/my vms", "stalled"),
        ("192.0.2.1:/vms", None),
        ("localhost:/srv/ssh", None),
    ]
