"""Guests on FUSE filesystems, one of whose daemons stops."""

import pytest

from tests.support.hypervisor import domains
from tests.support.remote_stores import starts_and_exits, store_of


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh("""
        exec >/dev/null 2>&1; mkdir -p '/srv/my vms' /srv/brick /mnt/{bound,gluster}
        systemd-run -q --unit bindfs bindfs -f '/srv/my vms' /mnt/bound
        ip link add gl type dummy; ip address add 192.0.2.1/32 dev gl; ip link set gl up
        systemctl start glusterd
        gluster --mode=script volume create vms 192.0.2.1:/srv/brick force
        gluster --mode=script volume start vms
        mount -t glusterfs 192.0.2.1:/vms /mnt/gluster
    """)
    hypervisor.until("mountpoint /mnt/bound", "bindfs")
    for name in ("bound", "gluster"):
        domains.boot_sector(hypervisor, image := f"/mnt/{name}/vm.img", "write", hz=5)
        disk = domains.disk(image, driver="type='raw' cache='writethrough'")
        domains.domain(hypervisor, name, disk)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch("--trace-budget", "0") as watch:
        yield watch


def test_they_are_named_as_findmnt_names_them_and_their_health_is_unknown(host, watch):
    frame = watch.until(lambda f: all(store_of(f, vm)["ios_per_s"] for vm in ("bound", "gluster")))
    for vm, kind in (("bound", "fuse"), ("gluster", "glusterfs")):
        store, source = store_of(frame, vm), host.sh(f"findmnt -no SOURCE /mnt/{vm}").strip()
        assert (store["kind"], store["name"], store["health"]) == (kind, source, None)
    assert frame.source("remote_fs")["status"] == "ok"


def test_a_stopped_daemon_is_stalled_and_does_not_hold_vmtop_up(host, watch):
    host.sh("systemctl kill -s STOP bindfs")
    watch.until(lambda frame: store_of(frame, "bound")["health"] == "stalled")
    frames = [watch.next() for _ in range(5)]
    assert {frame.source("remote_fs")["status"] for frame in frames} == {"ok"}
    assert store_of(frames[-1], "bound")["in_flight"] >= 1
    assert store_of(frames[-1], "gluster")["health"] is None
    assert starts_and_exits(host)[-1].row("stores", kind="fuse")["health"] == "stalled"
    host.record("fuse-stopped", "--trace-budget", "0", samples=6)

    host.sh("systemctl kill -s CONT bindfs")
    watch.until(lambda frame: store_of(frame, "bound")["health"] is None)
