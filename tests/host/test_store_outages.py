"""The whole agent, with VMs on NFS, iSCSI, multipath and FUSE, while the servers run and stop.

The tests share one host, and run in order.
"""

import pytest

from tests.support import saved_hosts
from tests.support.hypervisor import servers
from tests.support.hypervisor.processes import start_qemu, start_writer

RELAXED_LIMITS = True
EXPORT, IQN = "127.0.0.1:/srv/vms", "iqn.2026-01.example:san"
LUN, SHARED_LUN = f"{IQN} lun 1", f"{IQN} lun 2"
LUN_PATH = "/dev/disk/by-path/ip-127.0.0.{}:3260-iscsi-" + IQN + "-lun-{}"
# The image of each guest, and its stores from the top down.
GUESTS = {
    "files": ("/mnt/vms/files.img", [EXPORT]),
    "direct": (LUN_PATH.format(1, 1), [LUN]),
    "paths": ("/dev/mapper/mpatha", ["mpatha", SHARED_LUN]),
}
STORES = [store for _, stores in GUESTS.values() for store in stores]
SOURCES = ("nfs", "remote_fs", "remote_disks", "portals", "diskstats", "vms")
INTERVAL_S = 8
# Requests wait for a stopped target. By default they would fail after seconds.
MULTIPATH = """defaults {
    user_friendly_names yes
    find_multipaths strict
    no_path_retry queue
    fast_io_fail_tmo 3600
}
"""


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.nfs_export(hypervisor, "vms")
    hypervisor.sh("truncate -s 64M /srv/lun1 /srv/lun2")
    servers.iscsi_target(hypervisor, IQN, "/srv/lun1", "/srv/lun2")
    hypervisor.write("/etc/multipath.conf", MULTIPATH)
    hypervisor.sh(f"""
        exec >/dev/null; mount --mkdir -t nfs -o vers=4.2 {EXPORT} /mnt/vms
        for portal in 127.0.0.1 127.0.0.2; do iscsiadm -m node -T {IQN} -p $portal -o new; done
        iscsiadm -m node -o update -n node.session.timeo.replacement_timeout -v 3600
        modprobe dm_multipath; systemctl restart multipathd; iscsiadm -m node --login
        mkdir /srv/bound /mnt/bound; truncate -s 1M /srv/bound/a.img /mnt/vms/files.img
        systemd-run -q --unit bindfs bindfs -f /srv/bound /mnt/bound
    """)
    paths = " ".join(LUN_PATH.format(portal, 2) for portal in (1, 2))
    hypervisor.until(f"ls {paths} /mnt/bound/a.img", "udev and bindfs")
    hypervisor.sh(f"multipath $(realpath {LUN_PATH.format(1, 2)})")
    hypervisor.until("[ -b /dev/mapper/mpatha ]", "udev")
    for name, (image, _) in GUESTS.items():
        start_writer(hypervisor, name, image)
    drive = "file=/mnt/bound/a.img,if=virtio,format=raw"
    start_qemu(hypervisor, "fuse", "-S", "-m", "16", "-drive", drive)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch(interval_s=INTERVAL_S) as watch:
        yield watch


def healths(frame):
    return {row["name"]: row["health"] for row in frame["stores"]}


def test_each_guest_counts_on_every_store_below_it(host, watch):
    def is_complete(frame):
        for vm, (_, stores) in GUESTS.items():
            assert {row["store"] for row in frame.rows("store_users", vm=vm)} == set(stores)
            for row in (frame.row("stores", name=name) for name in stores):
                assert (row["health"], row["vms"]) == ("ok", vm)
                assert row["ios_per_s"] == frame.vm(vm)["ios_per_s"] > 0 < row["own_ios_per_s"]
        return frame.row("stores", name="/srv/bound")["vms"] == "fuse"

    frame = watch.until(is_complete)
    assert frame.row("stores", name="mpatha")["below"] == SHARED_LUN
    assert len(frame.rows("store_members", store="mpatha", works=True)) == 2
    for name in STORES:  # The kernel and QEMU count the same writes.
        watch.until(
            lambda f, name=name: (
                (row := f.row("stores", name=name))["own_bytes_per_s"]
                == pytest.approx(row["bytes_per_s"], rel=0.15)
            )
        )


def are_stalled(frame):
    assert not frame.rows("stores", kind="disk", health="ok")
    found = {name: healths(frame)[name] for name in (*STORES, "/srv/bound")}
    assert found == dict.fromkeys(found, "stalled")
    return {frame.source(name)["status"] for name in SOURCES} <= {"ok", "partial"}


def until_the_agent_exits(host):
    host.until("! pgrep -f '[v]mtop agent'", "the agent to exit")


def test_a_running_agent_sees_the_servers_stop(host, watch):
    host.sh("rpc.nfsd 0; systemctl kill -s STOP tgt bindfs")
    watch.until(are_stalled)
    frames = [watch.next() for _ in range(3)]
    assert min(frame["interval_s"] for frame in frames) < 1.5 * INTERVAL_S
    assert not any(frame.rows("stores", health="ok") for frame in frames)
    watch.process.terminate()
    until_the_agent_exits(host)


def test_an_agent_starts_and_exits_while_they_are_stopped(host):
    recording = host.record("kernel-stores-stopped", "-d", INTERVAL_S, samples=6)
    until_the_agent_exits(host)
    frames = saved_hosts.frames(recording)
    assert are_stalled(frames[-1])
    assert not any(frame.rows("stores", kind="disk", health="ok") for frame in frames)
