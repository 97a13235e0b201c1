"""Guests on krbd, the kernel's CephFS and ceph-fuse, beside one that uses librbd."""

import json

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.remote_stores import limit_guests, starts_and_exits, store_of

RBD_ATTRIBUTES = ("pool", "pool_ns", "name", "current_snap", "cluster_fsid", "config_info")
CEPHFS_FILES = ("bdi", "status", "client_options", "metrics/latency", "metrics/size", "osdc")
LIBRBD = "<source protocol='rbd' name='vms/lib'><host name='127.0.0.1' port='3300'/></source>"


@pytest.fixture(scope="module")
def host(hypervisor):
    servers.ceph(hypervisor)
    hypervisor.sh("""
        exec >/dev/null
        printf '%s\\n' 'osd pool create meta 8' 'osd pool create data 8' 'fs new files meta data' |
            ceph
        ceph-mds -i a
        rbd namespace create vms/tenant
        for image in vms/a vms/tenant/b vms/lib; do rbd create -s 64 $image; done
        rbd map vms/a; rbd map vms/tenant/b
    """)
    hypervisor.until("ceph mds stat | grep active", "the metadata server")
    hypervisor.sh("""
        exec >/dev/null; mkdir /mnt/{kernel,fuse}
        mount -t ceph admin@.files=/ /mnt/kernel; ceph-fuse /mnt/fuse
    """)
    domains.disk_domain(hypervisor, "mapped", "/dev/rbd0")
    domains.disk_domain(hypervisor, "kernel", "/mnt/kernel/kernel.img")
    domains.disk_domain(hypervisor, "fuse", "/mnt/fuse/fuse.img")
    domains.domain(hypervisor, "lib", domains.disk(LIBRBD))
    limit_guests(hypervisor)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch() as watch:
        watch.until(lambda f: all(store_of(f, vm)["own_ios_per_s"] for vm in ("mapped", "kernel")))
        yield watch


def test_a_pool_has_the_images_of_rbd_showmapped_and_its_librbd_users(host, watch):
    frame = watch.fresh()
    pool = store_of(frame, "mapped")
    assert (pool["name"], pool["health"], pool["vms"]) == ("vms", "ok", "lib,mapped")
    mapped = json.loads(host.sh("rbd showmapped --format json"))
    images = frame.rows("store_members", store="vms", role="image")
    assert {(f"/dev/{row['device']}", row["name"]) for row in images} == {
        (each["device"], f"{each['namespace']}/{each['name']}".lstrip("/")) for each in mapped
    }
    assert frame.rows("store_members", store="vms", address="127.0.0.1:6789")


def test_the_kernels_cephfs_has_the_requests_of_its_guest(host, watch):
    def agrees(frame):
        store = store_of(frame, "kernel")
        return abs(store["own_ios_per_s"] / max(store["ios_per_s"], 0.1) - 1) < 0.2

    store = store_of(frame := watch.until(agrees), "kernel")
    assert (store["kind"], store["name"], store["health"]) == ("cephfs", "127.0.0.1:files:/", "ok")
    watch.until(lambda f: 0 < store_of(f, "kernel")["own_await_ms"] < f.vm("kernel")["await_ms"])
    fuse = store_of(frame, "fuse")
    assert (fuse["kind"], fuse["name"], fuse["health"]) == ("cephfs", "/mnt/fuse", None)
    host.capture(
        "kernel-ceph",
        "/proc/1/mountinfo",
        "/proc/1/net/dev",
        "/sys/block/rbd?/size",
        *(f"/sys/bus/rbd/devices/*/{name}" for name in RBD_ATTRIBUTES),
        *(f"/sys/kernel/debug/ceph/*/{name}" for name in CEPHFS_FILES),
    )
    host.record("kernel-ceph", samples=6)


def test_a_stopped_osd_stalls_the_pool_and_does_not_hold_vmtop_up(host, watch):
    host.sh("kill -STOP $(cat /run/ceph/osd.0.pid)")
    watch.until(lambda frame: store_of(frame, "mapped")["health"] == "stalled")
    frame = watch.until(lambda frame: store_of(frame, "kernel")["health"] == "stalled")
    assert frame.source("remote_fs")["status"] == frame.source("remote_disks")["status"] == "ok"
    assert starts_and_exits(host)[-1].row("stores", name="vms")["health"] == "stalled"

    host.sh("kill -CONT $(cat /run/ceph/osd.0.pid)")
    watch.until(
        lambda f: store_of(f, "mapped")["health"] == store_of(f, "kernel")["health"] == "ok"
    )
