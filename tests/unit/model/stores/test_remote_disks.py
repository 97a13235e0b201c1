"""iSCSI, Fibre Channel, NVMe-oF, rbd and NBD devices, from sysfs to stores."""

import json
import os
import random
import socket

import msgspec
import pytest

from tests.support.remote_stores import RemoteHost, mountstats, requests
from tests.support.samples import last_frame
from vmtop.collectors.system import hostfs
from vmtop.model.stores.nfs import derive_nfs_operations
from vmtop.recording.anonymize import Anonymizer
from vmtop.sample.wire.tree import Inflater

IQN, NQN = "iqn.2026-01.example:san", "nqn.2026-01.example:fast"
LUN, NAMESPACE = f"{IQN} lun 1", f"{NQN} ns 5"


@pytest.fixture
def hv(host, monkeypatch):
    return RemoteHost(host, monkeypatch)


def diskstats(hv, **devices):
    """Each is its count of writes, which take 2 ms, and its requests in flight."""
    lines = (
        f"8 {n} {name} 0 0 0 0 {count} 0 {count * 8} {count * 2} {in_flight} 0 0\n"
        for n, (name, (count, in_flight)) in enumerate(devices.items())
    )
    hv.write("proc/diskstats", "".join(lines))
    for name, (count, _) in devices.items():
        hv.write(f"sys/block/{name}/stat", f"0 0 0 0 {count} 0 0 0 0 0 0\n")


def scsi_disk(hv, parent, name, lun, state, **files):
    hv.write(f"sys/class/{parent}/device/target2:0:0/2:0:0:{lun}/block/{name}/dev", "8:0")
    files = {"ioerr_cnt": "0x1", "iotmo_cnt": "0x0", "state": state} | files
    hv.write_all(f"sys/block/{name}/device", **files)
    hv.write(f"sys/block/{name}/size", "2048\n")


def session(hv, number, disk, state="LOGGED_IN", device="running", lun=1, **files):
    parent = f"iscsi_session/session{number}"
    hv.write_all(f"sys/class/{parent}", targetname=IQN, state=state, password="hunter2")
    hv.write_all(
        f"sys/class/iscsi_connection/connection{number}:0",
        persistent_address=f"2001:0db8::{number}",
        persistent_port=3260,
    )
    scsi_disk(hv, parent, disk, lun, device, **files)


def port(hv, number, disk, state="Online", device="running", wwid="naa.6001"):
    parent = f"fc_remote_ports/rport-{number}:0-1"
    names = {"node_name": f"0x500{number}", "port_name": f"0x210{number}"}
    hv.write_all(f"sys/class/{parent}", port_state=state, **names)
    scsi_disk(hv, parent, disk, 3, device, wwid=wwid)


def controller(hv, number, disk, state="live", ana="optimized", transport="tcp"):
    uevent = f"NVME_TRADDR=192.0.2.{number}\nNVME_TRSVCID=4420\nNVME_HOST_TRADDR=none"
    directory = f"sys/class/nvme/nvme{number}"
    hv.write_all(directory, transport=transport, subsysnqn=NQN, state=state, uevent=uevent)
    hv.write_all(f"{directory}/{disk}", nsid=5, ana_state=ana)


def image(hv, number, name, **files):
    config = "192.0.2.1:6789,[2001:db8::2]:3300 name=admin,secret=hunter2 vms a -"
    usual = {"pool": "vms", "pool_ns": "", "current_snap": "-", "cluster_fsid": "f-1"}
    hv.write_all(f"sys/bus/rbd/devices/{number}", name=name, config_info=config, **usual | files)


def test_the_sessions_to_a_lun_are_its_paths_and_a_targets_luns_are_a_group(hv):
    session(hv, 1, "sda"), session(hv, 2, "sdb"), session(hv, 1, "sdc", lun=2)
    diskstats(hv, sda=(10, 0), sdb=(10, 0), sdc=(0, 0))
    hv.step()
    session(hv, 2, "sdb", ioerr_cnt="0xb", iotmo_cnt="0x2")
    diskstats(hv, sda=(20, 1), sdb=(40, 2), sdc=(0, 0))
    stores = hv.step()
    lun = stores[LUN]
    assert (lun.devices, lun.health, lun.size_bytes) == (("sda", "sdb"), "ok", 1 << 20)
    assert (lun.ios_per_s, lun.bytes_per_s, lun.await_ms, lun.in_flight) == (40, 163_840, 2, 3)
    assert (lun.errors_per_s, lun.timeouts_per_s) == (10, 2)
    assert [each.address for each in lun.members] == ["[2001:db8::1]:3260", "[2001:db8::2]:3260"]
    assert stores[f"{IQN} lun 2"].group == lun.group == f"iscsi:{IQN}"


def test_a_path_has_the_figures_of_the_connections_to_its_portal(hv):
    with socket.create_server(("127.0.0.1", 0)) as portal:
        session(hv, 1, "sda"), session(hv, 2, "sdb")
        host, number = portal.getsockname()
        connection = "sys/class/iscsi_connection/connection1:0"
        hv.write_all(connection, persistent_address=host, persistent_port=number)
        (hv.files.root / "proc/1/ns").mkdir()
        (hv.files.root / "proc/1/ns/net").symlink_to(os.readlink("/proc/self/ns/net"))
        with socket.create_connection((host, number)):
            lun = hv.step(2)[LUN]
    assert [each.connections for each in lun.members] == [1, None]
    assert (lun.rtt_ms, lun.retransmits_per_s) == (lun.members[0].rtt_ms, 0)
    assert lun.rtt_ms > 0


UP, BLOCKED = ("LOGGED_IN", "running"), ("FAILED", "blocked")
OFFLINE = ("FREE", "transport-offline")


@pytest.mark.parametrize(
    ("first", "second", "health"),
    [
        (UP, BLOCKED, "degraded"),
        (UP, ("LOGGED_IN", "offline"), "degraded"),
        (OFFLINE, BLOCKED, "stalled"),
        (OFFLINE, OFFLINE, "failed"),
        (UP, ("", ""), None),
    ],
)
def test_a_lun_is_as_healthy_as_its_paths(hv, first, second, health):
    session(hv, 1, "sda", *first), session(hv, 2, "sdb", *second)
    lun = hv.step()[LUN]
    assert (lun.health, bool(lun.detail)) == (health, True)


def test_a_lun_that_completes_nothing_is_stalled_before_its_session_fails(hv):
    session(hv, 1, "sda")
    for count in (10, 20):
        diskstats(hv, sda=(count, 0))
        hv.step()
    hv.step(10)
    diskstats(hv, sda=(20, 1))
    assert [hv.step()[LUN].health for _ in range(2)] == ["ok", "stalled"]


def test_fibre_channel_paths_are_joined_by_wwid(hv):
    port(hv, 1, "sda"), port(hv, 2, "sdb", "Blocked", "blocked"), port(hv, 3, "sdc", wwid="naa.7")
    stores = hv.step()
    lun = stores["0x5001 lun 3"]
    assert (lun.key, lun.devices, lun.health) == ("fc:naa.6001", ("sda", "sdb"), "degraded")
    assert lun.detail == "1 of 2 paths down: 0x2102 is Blocked, blocked"
    assert stores["0x5003 lun 3"].health == "ok"


@pytest.mark.parametrize(
    ("first", "second", "health"),
    [
        ({}, {"ana": "non-optimized"}, "ok"),
        ({}, {"state": "connecting"}, "degraded"),
        ({"ana": "inaccessible"}, {"state": "resetting"}, "stalled"),
        ({"ana": "change"}, {"state": "connecting"}, "stalled"),
        ({"state": "dead"}, {"state": "deleting"}, "failed"),
    ],
)
def test_a_namespace_is_as_healthy_as_its_controllers(hv, first, second, health):
    controller(hv, 1, "nvme1c1n1", **first), controller(hv, 2, "nvme1c2n1", **second)
    controller(hv, 0, "nvme0n1", transport="pcie")
    for count in (10, 20):
        diskstats(hv, nvme1n1=(0, 0), nvme1c1n1=(count, 0), nvme1c2n1=(count, 0))
        (store,) = hv.step().values()
    assert (store.name, store.devices, store.health) == (NAMESPACE, ("nvme1n1",), health)
    assert store.ios_per_s == 20
    paths = [(each.device, each.address) for each in store.members]
    assert paths == [("nvme1c1n1", "192.0.2.1:4420"), ("nvme1c2n1", "192.0.2.2:4420")]


def test_an_old_kernel_without_native_multipath_has_a_device_for_each_controller(hv):
    controller(hv, 1, "nvme1n1"), controller(hv, 2, "nvme2n1")
    hv.write_all("sys/class/nvme/nvme2", uevent="MAJOR=9", address="traddr=::2,trsvcid=8009")
    store = hv.step()[NAMESPACE]
    assert (store.devices, store.members[1].address) == (("nvme1n1", "nvme2n1"), "[::2]:8009")


def test_the_images_of_a_ceph_pool_are_one_store(hv):
    image(hv, 0, "a"), image(hv, 1, "b", pool_ns="t", current_snap="old")
    image(hv, 2, "a", pool="slow")
    diskstats(hv, rbd0=(10, 0), rbd1=(10, 0), rbd2=(10, 0))
    assert hv.step()["vms"].health is None
    diskstats(hv, rbd0=(20, 0), rbd1=(15, 0), rbd2=(10, 0))
    stores = hv.step()
    pool = stores["vms"]
    assert (pool.devices, pool.health, pool.ios_per_s) == (("rbd0", "rbd1"), "ok", 15)
    names = [each.name for each in pool.members]
    assert names == ["a", "t/b@old", "192.0.2.1:6789", "[2001:db8::2]:3300"]
    assert (stores["slow"].group, stores["slow"].health) == (pool.group, None)
    assert hv.step(30)["vms"].health == "ok"
    diskstats(hv, rbd0=(20, 4), rbd1=(15, 0), rbd2=(10, 0))
    assert hv.step(3)["vms"].health == "stalled"


def test_an_nbd_device_is_a_store_while_it_is_connected(hv):
    hv.write_all("sys/block/nbd0", size=8, backend="pool/a")
    assert hv.step(3) == {}
    hv.write("sys/block/nbd0/pid", "77\n")
    assert hv.step()["nbd0 (pool/a)"].size_bytes == 4096


def everything(hv):
    session(hv, 1, "sda"), port(hv, 2, "sdb"), controller(hv, 1, "nvme1c1n1"), image(hv, 0, "a")
    hv.write_all("sys/block/nbd0", size=8, pid=77)
    diskstats(hv, sda=(1, 0), sdb=(1, 0), rbd0=(1, 1))
    mounts = "0:55 /a nfs4 nas:/a rw,addr=::1,port=7", "0:56 /b ceph m1:6789,m2:/ rw"
    hv.mount(*mounts, "0:57 /c cifs //files/c rw")
    hv.write("proc/mountstats", mountstats("nas:/a", "/a", (2, 1), WRITE=requests(1)))
    hv.write("proc/fs/cifs/Stats", "\n1) \\\\files\\c\nReads: 1 total 0 failed\nBytes read: 9")


def test_no_attribute_is_read_that_holds_a_secret_or_can_wait_for_the_store(hv, monkeypatch):
    everything(hv)
    opened, real = set(), hostfs.open_file
    monkeypatch.setattr(hostfs, "open_file", lambda p: opened.add(p.split("/")[-1]) or real(p))
    assert len(hv.step(2)) == 8
    assert "persistent_address" in opened
    assert not opened & {"password", "address", "port", "nuse", "osdc", "mdsc"}
    assert b"hunter2" not in msgspec.json.encode(hv.samples)


def test_damaged_files_cause_no_exception(hv):
    everything(hv)
    rng = random.Random(1)
    files = {
        path: path.read_bytes()
        for top in ("sys", "proc/fs", "proc/mountinfo", "proc/mountstats")
        for path in sorted((hv.files.root / top, *(hv.files.root / top).rglob("*")))
        if path.is_file()
    }
    noise = (b"", b" ", b"\n", b"-", b":", b"\xff", b"\0", b"\\000", b"9" * 30, "²".encode(), b"[")
    for _ in range(60):
        for path, text in files.items():
            at = rng.randrange(len(text) + 1)
            damaged = text[:at] + rng.choice(noise) + text[at + rng.randrange(3) :]
            path.write_bytes(damaged if rng.random() < 0.5 else text)
        hv.tick += 30  # Everything is due to be read again.
        hv.step(2)
        derive_nfs_operations(hv.frame.spans)
        assert msgspec.msgpack.encode(hv.samples[-1])


def test_anonymized_stores_keep_their_shape_and_their_vms(hv):
    everything(hv)
    hv.vm(100, "web", "/a/web.raw", "0:55 /a nfs4 nas:/a rw,addr=::1,port=7")
    hv.step(2)
    anonymizer, inflate = Anonymizer(), Inflater()
    trees = [anonymizer.tree(each) for each in hv.samples]
    for name in (IQN, NQN, "nas", '"files"', "192.0.2.", "0x210", "0x500", "naa.", '"f-1"', '"m1"'):
        assert name not in json.dumps(trees)

    def shapes(frame):
        return [(row.kind, row.health, row.vm_count, row.own_ios_per_s) for row in frame.stores]

    assert shapes(last_frame(*map(inflate, trees))) == shapes(hv.frame)
    assert ("nfs", None, 1, 0) in shapes(hv.frame)
