"""Replays QEMU 10 and the kernel on real servers."""

import pytest
from msgspec.structs import replace

from tests.support import samples, saved_hosts
from tests.support.core import VMTOP, run
from vmtop.collectors.storage.btrfs import BtrfsCollector
from vmtop.collectors.system.hostfs import HostFs
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader
from vmtop.sample.btrfs import BtrfsDevices
from vmtop.sample.core import STALE, Reading

IQN = "iqn.2026-01.lab:san"


def test_disks_inside_qemu_have_their_stores_and_peers():
    frames = saved_hosts.frames("qemu-stores")
    assert {(s["kind"], s["name"], s["images"], s["health"]) for s in frames[-1]["stores"]} == {
        ("rbd", "vms", "vms/data,vms/root", "ok"),
        ("nbd", "localhost:10810", "localhost:10810/build", "ok"),
        ("iscsi", IQN, f"{IQN}/1", "ok"),
    }
    assert all(row["rtt_ms"] > 0 for row in frames[-1]["store_members"])
    assert frames[-1].row("store_members", role="osd")["connections"] == 2


def test_a_gluster_volume_has_its_server_and_its_brick():
    frame = saved_hosts.frames("gluster")[-1]
    assert frame.row("stores", kind="gluster", name="images")["images"] == "images/a.img"
    peers = frame.rows("store_members", store="images")
    assert {(row["role"], row["rtt_ms"] > 0) for row in peers} == {
        ("server", True),
        ("brick", True),
    }


def test_a_pool_sums_its_images():
    frames = [
        f for f in saved_hosts.frames("qemu-stores") if f.row("stores", kind="rbd")["ios_per_s"]
    ]
    assert frames
    for frame in frames:
        both = sum(row["bytes_per_s"] for row in frame.rows("vm_disks", store="vms"))
        assert frame.row("stores", kind="rbd")["bytes_per_s"] == pytest.approx(both, rel=1e-4)
        shares = [row["bytes_pct"] for row in frame.rows("store_users", store="vms")]
        assert (len(shares), sum(shares)) == (2, pytest.approx(100, rel=1e-4))


def test_servers_that_have_stopped_are_stalled():
    frame = saved_hosts.frames("qemu-stores-stopped")[-1]
    assert {(row["name"], row["images"], row["health"]) for row in frame["stores"]} == {
        ("vms", "vms/data,vms/root", "stalled"),
        ("localhost:10810", "localhost:10810/build", "stalled"),
        (IQN, f"{IQN}/1", "stalled"),
    }
    assert frame.row("stores", kind="nbd")["detail"].startswith("no reply from 127.0.0.1:10810")


def test_the_kernels_stores_are_stalled_when_their_servers_have_stopped():
    frame = saved_hosts.frames("kernel-stores-stopped")[-1]
    assert {(row["kind"], row["vms"], row["health"]) for row in frame["stores"]} == {
        ("nfs", "files", "stalled"),
        ("iscsi", "direct", "stalled"),
        ("iscsi", "paths", "stalled"),
        ("multipath", "paths", "stalled"),
        ("fuse", "fuse", "stalled"),
    }


def test_a_lun_is_no_healthy_plain_disk_while_its_source_is_stale(tmp_path):
    def without_remote_disks(sample):
        return replace(sample, sources=sample.sources | {"remote_disks": Reading(status=STALE)})

    saved = Reader(FileRecording(str(saved_hosts.FIXTURES / "kernel-stores-stopped.vmtop"))).read()
    samples.record(file := tmp_path / "a.vmtop", [without_remote_disks(r.sample) for r in saved])
    disks = [row for frame in saved_hosts.frames(file) for row in frame.rows("stores", kind="disk")]
    assert disks
    assert "ok" not in {row["health"] for row in disks}


def test_an_anonymized_recording_keeps_its_joins_and_none_of_its_names(tmp_path):
    source, copy = saved_hosts.FIXTURES / "qemu-stores-stopped.vmtop", tmp_path / "a.vmtop"
    run(*VMTOP, "cut", "--anonymize", source, "-o", copy)
    before, after = saved_hosts.frames(source)[-1], saved_hosts.frames(copy)[-1]
    for table, fields in (("stores", ("kind", "health")), ("store_members", ("role", "state"))):
        old, new = (sorted([row[f] for f in fields] for row in x[table]) for x in (before, after))
        assert old == new
    assert not any(name in str(after) for name in (IQN, "vms/root", "localhost"))


def test_btrfs_names_the_device_that_it_lacks(tmp_path):
    fs = HostFs(saved_hosts.unpack("btrfs-degraded", tmp_path))
    (found,) = BtrfsCollector(fs).read().data.filesystems.values()
    assert found == BtrfsDevices(("loop1",), (2,))
