"""Replays what the kernel's clients of real servers showed in the host tier."""

import json

import pytest

from tests.support.remote_stores import assert_matches_mountstats, read_copy
from tests.support.saved_hosts import FIXTURES

NFS = "127.0.0.1:/srv/vms"
LUN, NAMESPACE = "iqn.2026-01.example:san lun 1", "nqn.2026-01.example:fast ns 7"


def saved(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def test_a_slow_nfs_server_has_the_figures_of_nfsiostat(tmp_path):
    assert_matches_mountstats(saved("nfs-slow"), tmp_path, NFS)


@pytest.mark.parametrize("missing", [(), ("/sys/fs/nfs",), ("/sys",)])
def test_a_stopped_nfs_server_is_stalled_with_the_sysfs_of_any_kernel(tmp_path, missing):
    files = {
        path: text for path, text in saved("nfs-stopped").items() if not path.startswith(missing)
    }
    stores = read_copy(tmp_path, *[files] * 3).values()
    healths = {store.name: store.health for store in stores if store.kind == "nfs"}
    assert healths == {NFS: "stalled", "[::1]:/srv/old": None}


@pytest.mark.parametrize(
    ("name", "health"), [("remote-disks", "ok"), ("remote-disks-lost-paths", "degraded")]
)
def test_paths_are_read_from_sysfs(tmp_path, name, health):
    stores = read_copy(tmp_path, saved(name))
    for store, port in ((stores[LUN], 3260), (stores[NAMESPACE], 4420)):
        paths = {each.address: each.works for each in store.members}
        assert paths == {f"127.0.0.1:{port}": True, f"127.0.0.2:{port}": health == "ok"}
        assert (store.health, store.size_bytes) == (health, 64 << 20)
    assert [store.name for store in stores.values() if store.kind == "nbd"] == ["nbd0"]


def test_mapped_images_and_cephfs_metrics_are_read_from_sysfs_and_debugfs(tmp_path):
    stores = read_copy(tmp_path, *[saved("kernel-ceph")] * 2)
    assert [each.name for each in stores["vms"].members][:2] == ["a", "tenant/b"]
    assert (stores["127.0.0.1:/"].ios_per_s, stores["127.0.0.1:/"].in_flight) == (0, 0)


def test_an_smb_share_is_read_from_proc(tmp_path):
    store = read_copy(tmp_path, *[saved("smb")] * 2)["//localhost/vms"]
    assert (store.health, store.ios_per_s, store.bytes_per_s) == ("ok", 0, 0)
