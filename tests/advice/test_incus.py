"""Runs the commands that findings print for the VMs of Incus, in a nested host."""

from types import SimpleNamespace

import pytest

from benchmarks.blind.hosts.nested import NestedHost
from tests.advice.test_stores import assert_relieves, finding, guest
from tests.support.core import Lab
from tests.support.hypervisor import domains, incus
from tests.support.hypervisor.host import spare_disk
from vmtop.diagnosis.advice import managers

BYTES_PER_S = 400_000  # One request of 64 KiB then takes 160 ms.


@pytest.fixture(scope="module")
def host():
    with Lab() as lab:
        host = NestedHost(lab)
        host.sh(f"""
            mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -N 1024 {spare_disk("a")}
            mount --mkdir {spare_disk("a")} {incus.POOL.removesuffix("/default")}
        """)
        incus.start(host.hypervisor)
        root = incus.create(host.hypervisor, "backup")
        host.sh(f"dd if=/dev/zero of={root} bs=1M count=64 conv=notrunc,fsync status=none")
        domains.boot_sector(host.hypervisor, root, "read", sectors=127, hz=None)
        # A start writes many files, which would keep the slow disk busy for a minute.
        host.sh(f"{incus.IN_PROJECT} start backup; sync")
        yield host


@pytest.fixture(scope="module")
def watch(host):
    options = {"tracing": True, "interval_s": 2, "timeout_s": 120}
    tables = "findings", "vms"
    with host.hypervisor.watch(*tables, "--no-bpf", "--trace-budget", "100", **options) as watch:
        yield watch


def limit_disk(host, bytes_per_s):
    others = dict.fromkeys(("bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"), 0)
    host.hypervisor.machine.qmp("block_set_io_throttle", device="a", bps=bytes_per_s, **others)


def test_a_vm_that_floods_a_disk_gets_a_limit(host, watch, request):
    image = f"{incus.POOL}/db.raw"
    host.sh(f"dd if=/dev/zero of={image} bs=1M count=64 conv=fsync status=none")
    host.sh(f"{incus.IN_PROJECT} pause backup; sync")
    limit_disk(host, BYTES_PER_S)
    request.addfinalizer(lambda: limit_disk(host, 0))
    # Its BIOS spins during I/O, and would also take the victim's CPU.
    host.sh("systemctl set-property --runtime system.slice CPUWeight=20")
    with guest(host, "db", image, "systemd-run -q --scope --slice machine") as db:
        start = f"{incus.IN_PROJECT} resume backup"
        assert_relieves(host, watch, db, start, "disk-neighbour", "incus config device")


def test_a_vm_that_has_crashed_is_started_again(host, watch):
    pid = watch.until(lambda frame: frame.vm("backup")["cpu_pct"]).vm("backup")["pid"]
    host.sh(f"prlimit --core=0 --pid {pid}; kill -ABRT {pid}")
    row = finding(watch, "guest-died", "incus start")
    host.hypervisor.until(f"{incus.IN_PROJECT} info backup | grep STOPPED", "Incus to notice")
    host.sh(row["command"])
    watch.until(lambda frame: frame.vm("backup")["pid"] != pid and frame.vm("backup")["cpu_pct"])


def test_the_command_for_a_dead_guest_restarts_it(host, watch):
    vm = watch.until(lambda frame: frame.vm("backup")["cpu_pct"]).vm("backup")
    row = SimpleNamespace(**{key: vm[key] for key in ("name", "manager", "project")})
    host.sh(managers.reboot(row))
    watch.until(lambda frame: frame.vm("backup")["pid"] not in (None, vm["pid"]))
