"""Guests on NFS 3 and 4, against nfsiostat and mountstats, with a slow and a stopped server."""

import re
import statistics

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.remote_stores import limit_guests, starts_and_exits, store_of

V4, V3, POD = "127.0.0.1:/srv/vms", "[::1]:/srv/old", "127.0.0.2:/srv/old"
FILES = (
    "/proc/1/mount[is]*[os]",
    "/proc/1/net/dev",
    "/sys/fs/nfs/0:*/nfs_client/switch/xprt_switch_info",
    "/sys/kernel/sunrpc/xprt-switches/*/xprt-*/dstaddr",
)


@pytest.fixture(scope="module")
def export(hypervisor):
    return servers.nfs_export(hypervisor, "vms")


@pytest.fixture(scope="module")
def host(hypervisor, export):
    servers.nfs_export(hypervisor, "old")
    hypervisor.sh(f"""
        exportfs -o rw,sync,no_root_squash,no_subtree_check '[::1]:/srv/old'
        mount --mkdir -t nfs -o vers=4.2,nconnect=2 {V4} '/mnt/my vms'
        mount --mkdir -t nfs -o vers=4.2,nconnect=2 {V4} /mnt/again
        mount --mkdir -t nfs -o vers=3,nolock '{V3}' /mnt/old
    """)
    domains.disk_domain(hypervisor, "db", "/mnt/my vms/db.img")
    domains.boot_sector(hypervisor, "/srv/old/pod.img", "write")
    hypervisor.sh(f"""
        systemd-run -q --scope --slice machine unshare --mount sh -ec '
            mount --mkdir -t nfs -o vers=3,nolock {POD} /mnt/pod
            qemu-system-x86_64 -name pod -accel kvm -m 32 -nodefaults -display none -daemonize \\
                -drive file=/mnt/pod/pod.img,if=virtio,format=raw,cache=none' >/dev/null 2>&1
    """)
    limit_guests(hypervisor)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch() as watch:
        watch.until(lambda frame: all(store_of(frame, vm)["own_ios_per_s"] for vm in ("db", "pod")))
        yield watch


def healths(frame):
    return {row["name"]: row["health"] for row in frame.rows("stores", kind="nfs")}


def test_each_export_is_one_store_with_its_guests(host, watch):
    frame = watch.fresh()
    stores = {row["name"]: row["vms"] for row in frame.rows("stores", kind="nfs")}
    assert stores == {V4: "db", V3: None, POD: "pod"}
    assert POD not in host.sh("cat /proc/mounts")
    assert frame.row("store_members", store=V4)["connections"] == 2
    assert frame.row("store_members", store=V3)["address"] == "::1"
    assert frame.source("nfs")["status"] == "ok"


def test_an_idle_mount_is_not_stalled(watch):
    assert "stalled" not in {healths(watch.next())[V3] for _ in range(6)}


def test_a_slow_server_has_the_round_trip_of_nfsiostat(host, watch, export):
    export.delay(200)
    watch.until(lambda frame: store_of(frame, "db")["rtt_ms"] > 200)
    host.sh("cp /proc/1/mountstats /tmp/before")
    report = host.sh("nfsiostat 6 2 /mnt/again")
    frames = [watch.next() for _ in range(8)]
    host.sh("cp /proc/1/mountstats /tmp/after")
    ops, _, _, _, _, rtt_ms, *_ = re.findall(r"^write:.*\n(.*)", report, re.M)[-1].split()
    rows = [frame.row("nfs_operations", store=V4, operation="WRITE") for frame in frames]
    mean_rtt_ms = statistics.mean(row["rtt_ms"] for row in rows if row["rtt_ms"])
    mean_ops = statistics.mean(row["ops_per_s"] for row in rows)
    print("nfsiostat", ops, rtt_ms, "vmtop", mean_ops, mean_rtt_ms)
    assert (mean_ops, mean_rtt_ms) == pytest.approx((float(ops), float(rtt_ms)), rel=0.3)

    host.sh("mountstats iostat --file /tmp/after --since /tmp/before /mnt/again >/tmp/oracle")
    host.capture("nfs-slow", "/proc/1/mountinfo", "/tmp/before", "/tmp/after", "/tmp/oracle")
    export.delay(0)


def test_a_stopped_server_is_stalled_and_does_not_hold_vmtop_up(host, watch):
    host.sh("systemctl stop nfs-server")
    watch.until(lambda frame: healths(frame)[V4] == healths(frame)[POD] == "stalled")
    frames = [watch.next() for _ in range(5)]
    assert {frame.source("nfs")["status"] for frame in frames} == {"ok"}
    assert all("has not answered" in store_of(frames[-1], vm)["detail"] for vm in ("db", "pod"))
    assert healths(frames[-1])[V3] != "stalled"
    assert healths(starts_and_exits(host)[-1])[V4] == "stalled"
    host.capture("nfs-stopped", *FILES)

    host.sh("systemctl start nfs-server")
    watch.until(lambda frame: healths(frame)[V4] == healths(frame)[POD] == "ok")
