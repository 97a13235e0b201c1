"""Messages that a real kernel logs, tied to their VMs, stores and links."""

import pytest

from tests.support import pools
from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.host import spare_disk
from tests.support.pools import Breakable, kernel_name


@pytest.fixture(scope="module")
def watch(hypervisor):
    """The pool fills before vmtop starts."""
    hypervisor.sh(f"""
        vgcreate -q vg {spare_disk("a")}; lvcreate -q -L 8M -Zn --errorwhenfull y -T vg/pool
        lvcreate -q -V 64M -T vg/pool -n volume
        ! dd if=/dev/zero of=/dev/vg/volume bs=1M count=16 oflag=direct status=none
        echo '<3>nfs: server forged not responding, still trying' >/dev/kmsg
    """)
    with hypervisor.watch("kernel_log", "sources", "vms") as watch:
        yield watch


def logged(watch, **wanted):
    return watch.until(lambda frame: frame.row("kernel_log", **wanted)).row("kernel_log", **wanted)


def test_a_pool_that_filled_before_vmtop_started(hypervisor, watch):
    logged(watch, kind="pool-full", store="vg/pool")
    assert not watch.next().rows("kernel_log", server="forged")
    assert "out-of-data-space" in hypervisor.sh("dmesg")


def test_a_vms_filesystem_that_is_frozen_and_then_fails(hypervisor, watch):
    disk = Breakable(hypervisor, "shop", "b")
    hypervisor.sh(f"mkfs.ext4 -q -E nodiscard {disk.path}; mount --mkdir {disk.path} /mnt/shop")
    domains.boot_sector(hypervisor, "/mnt/shop/disk", "write")
    pools.plain_guest(hypervisor, "shop", "/mnt/shop/disk", options="")
    watch.until(lambda frame: frame.vm("shop")["ios_per_s"] > 0)
    hypervisor.sh("""
        sysctl -q kernel.hung_task_timeout_secs=3 kernel.hung_task_warnings=-1
        fsfreeze -f /mnt/shop
    """)
    logged(watch, kind="hung-task", vm="shop")
    hypervisor.sh("sysctl -q kernel.hung_task_timeout_secs=0")
    disk.fail()
    hypervisor.sh("fsfreeze -u /mnt/shop || true")
    row = logged(watch, kind="io-error", device=kernel_name(hypervisor, disk.path))
    assert row["store"].startswith("/mnt/shop")
    hypervisor.sh("kill $(cat /run/shop.pid)")


def test_an_nfs_server_that_stops(hypervisor, watch):
    servers.nfs_export(hypervisor, "vms")
    hypervisor.sh("""
        mount --mkdir -o vers=3,timeo=10,retrans=1 127.0.0.1:/srv/vms /mnt/vms; rpc.nfsd 0
        systemd-run -q touch /mnt/vms/file
    """)
    logged(watch, kind="server-down", store="127.0.0.1:/srv/vms")


def test_a_bond_that_loses_its_slave(hypervisor, watch):
    hypervisor.sh("""
        ip link add bond0 type bond mode active-backup miimon 100
        ip link add slave0 master bond0 type veth peer name port0
        ip link set port0 up; ip link set bond0 up
        until dmesg | grep -q 'slave0.*definitely up'; do sleep 1; done; ip link set port0 down
    """)
    logged(watch, kind="link-down", link="slave0")


def test_a_user_is_told_of_dmesg_restrict(hypervisor):
    hypervisor.sh("sysctl -q kernel.dmesg_restrict=1")
    found = hypervisor.sh("runuser -u nobody -- $(command -v vmtop) dump sources -n 1")
    assert "kernel.dmesg_restrict" in found
