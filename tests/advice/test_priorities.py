"""Runs the commands that findings print about CPU and I/O, and sees the victim recover."""

import os
import re
import subprocess
import time

import pytest

from benchmarks.blind import draws, slowdowns
from benchmarks.blind.tenants import BUSY, Store, Tenant
from tests.support import devices, guests
from tests.support.cgroups import Cgroup
from tests.support.core import run, wait_for
from tests.support.libvirt import Libvirt
from tests.support.watch import Watch

DRAW = draws.draw(0, slowdowns.CASES)._replace(store=draws.BLOCK, latency_ms=1, capacity_per_s=600)
DB, BACKUP = draws.Work("db", False, 8, 10), draws.Work("backup", False, 64, 1)
PIN = "taskset", "--cpu-list", min(os.sched_getaffinity(0))
SPINS = 6_000_000
RECOVERED = 0.7  # Of the speed of a healthy guest.


def speed(rounds):
    """Rounds a second, over the next 50."""
    began_s, first = time.monotonic(), rounds()
    wait_for(lambda: rounds() >= first + 50, "the guest's work")
    return (rounds() - first) / (time.monotonic() - began_s)


def assert_relieves(lab, rounds, disturb, kind, shell=run, prefix=()):
    """`disturb` returns a pattern for the command. It must name the test's own process or cgroup,
    because the command is run. Its undo must bring the trouble back."""

    def is_well():
        print(f"Speed: {(share := speed(rounds) / healthy):.0%}")
        return share > RECOVERED

    def finding(frame):
        row = frame.row("findings", kind=kind, victim="db")
        return row if row["undo"] and re.search(pattern, row["command"]) else None

    with Watch(lab, "findings", "--vm", "db", "--vm", "backup", prefix=prefix) as watch:
        watch.fresh()
        healthy = max(speed(rounds) for _ in range(3))
        pattern = disturb()
        row = finding(watch.until(finding))
    print(row["command"], row["undo"], sep="\n")
    assert not is_well()
    shell("sh", "-ec", row["command"])
    wait_for(is_well, "the victim to recover")
    shell("sh", "-ec", row["undo"])
    wait_for(lambda: not is_well(), "the trouble to return")


def tenant(lab, work, store, load=0, **options):
    guest = Tenant(lab, work, store, **options)
    guest.guest.wait_until_running()
    guest.set_load(load)
    return guest


def computing_db(lab, *prefix):
    db = tenant(lab, DB, Store(lab, DRAW), 1, spins=SPINS, prefix=(*prefix, *PIN))
    db.set_load(BUSY)
    return db


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_program_that_takes_the_cpu(lab, is_apart):
    own = Cgroup(lab, "cpu")
    other = Cgroup(lab, "cpu") if is_apart else own
    db = computing_db(lab, *own.prefix)
    lab.spawn("sha256sum", stdin=subprocess.PIPE)  # An innocent namesake.

    def disturb():
        hog = lab.spawn(*other.prefix, *PIN, "sha256sum", "/dev/zero")
        return rf"{other.path.name}/cpu\." if is_apart else f"renice .*/{hog.pid}/"

    assert_relieves(lab, db.rounds, disturb, "cpu-starved")


def test_a_program_of_another_session_in_the_root_cgroup(lab):
    top = "/sys/fs/cgroup/cpu" if os.path.isdir("/sys/fs/cgroup/cpu") else "/sys/fs/cgroup"
    in_root = "setsid", "sh", "-c", f'echo $$ > {top}/cgroup.procs; exec "$@"', "sh"
    db = computing_db(lab, *in_root)

    def disturb():
        return f"/proc/{lab.spawn(*in_root, *PIN, 'sha256sum', '/dev/zero').pid}/"

    assert_relieves(lab, db.rounds, disturb, "cpu-starved")


def test_a_vm_that_takes_the_cpu(lab):
    cgroup = Cgroup(lab, "cpu")
    db = computing_db(lab, *cgroup.prefix)
    backup = tenant(lab, BACKUP, Store(lab, DRAW), prefix=(*cgroup.prefix, *PIN))

    def disturb():
        backup.set_load(BUSY)
        return f"/proc/{backup.guest.process.pid}/"

    assert_relieves(lab, db.rounds, disturb, "cpu-starved")


def test_a_cpu_quota(lab):
    cgroup = Cgroup(lab, "cpu")
    db = computing_db(lab, *cgroup.prefix)

    def disturb():
        cgroup.limit_cpu(15)
        return cgroup.path.name

    assert_relieves(lab, db.rounds, disturb, "cpu-quota")


def test_a_program_that_floods_a_disk_beside_a_busier_namesake(lab):
    store = Store(lab, DRAW)
    db = tenant(lab, DB, store, 1)
    elsewhere = Store(lab, DRAW._replace(capacity_per_s=900))
    devices.start_fio(lab, devices.Device(elsewhere.path), "--iodepth=4")

    def disturb():
        return rf"\b{devices.start_fio(lab, devices.Device(store.path), '--iodepth=24').pid}\b"

    assert_relieves(lab, db.rounds, disturb, "disk-neighbour")


def test_a_vm_without_a_manager_that_floods_a_disk(lab):
    store = Store(lab, DRAW)
    db, backup = tenant(lab, DB, store, 1), tenant(lab, BACKUP, store)

    def disturb():
        backup.set_load(24)
        return rf"\b{backup.guest.process.pid}\b"

    assert_relieves(lab, db.rounds, disturb, "disk-neighbour")


def test_a_cgroups_io_limit(lab):
    cgroup, store = Cgroup(lab, "blkio"), Store(lab, DRAW)
    db = tenant(lab, DB._replace(think_ms=1), store, 1, prefix=cgroup.prefix)

    def disturb():
        cgroup.limit_reads(devices.Device(store.path), round(speed(db.rounds) / 2))
        return cgroup.path.name

    assert_relieves(lab, db.rounds, disturb, "disk-throttled")


def test_libvirts_io_limit(lab):
    libvirt = Libvirt(lab)
    libvirt.create("db", guests.boot_disk(lab, "read", 8, 200))

    def reads():
        return int(libvirt.virsh("domblkstat", "db", "vda").split()[2])

    def disturb():
        limit = round(speed(reads) / 2)
        libvirt.virsh("blkdeviotune", "db", "vda", "--live", "--total-iops-sec", limit)
        return "virsh blkdeviotune --domain db "

    assert_relieves(lab, reads, disturb, "disk-throttled", libvirt.run, libvirt.prefix)
