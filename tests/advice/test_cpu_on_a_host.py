"""Runs the commands that findings print about CPU for systemd, cgroup v2 and libvirt."""

import pytest

from tests.support import guests
from tests.support.core import Lab
from tests.support.hypervisor import domains
from tests.support.hypervisor.host import Hypervisor

PINNED = "<cputune><vcpupin vcpu='0' cpuset='1'/></cputune>"


def spinning(host, name):
    domains.domain(host, name, boot="<loader type='rom'>/srv/spin.rom</loader>", more=PINNED)


@pytest.fixture(scope="module")
def host():
    with Lab() as lab:
        host = Hypervisor(lab)
        host.relax_limits()
        host.write("/srv/spin.rom", guests.rom(lab, "spin").read_bytes())
        spinning(host, "db")
        yield host


@pytest.fixture(scope="module")
def watch(host):
    tables = "vms", "findings", "cpu_holders"
    with host.watch("--no-bpf", *tables, tracing=True, interval_s=2, timeout_s=60) as watch:
        watch.until(is_well)
        yield watch


def is_well(frame):
    return frame.vm("db")["cpu_pct"] > 65


def assert_relieves(host, watch, kind, text):
    def finding(frame):
        row = frame.row("findings", kind=kind, victim="db")
        return row if text in row["command"] and row["undo"] and not is_well(frame) else None

    row = finding(watch.until(finding))
    print(row["summary"], row["command"], row["undo"], sep="\n")
    host.sh(row["command"])
    watch.until(is_well)
    host.sh(row["undo"])
    watch.until(lambda frame: not is_well(frame))


def test_a_service_that_takes_the_cpu(host, watch, request):
    request.addfinalizer(lambda: host.sh("systemctl stop sums"))
    host.sh("systemd-run -q --unit sums -p CPUAffinity=1 sha256sum /dev/zero")
    assert_relieves(host, watch, "cpu-starved", "sums.service CPUQuota=")


@pytest.mark.parametrize("quota", ["vcpu_quota", "global_quota"])
def test_libvirts_quota(host, watch, request, quota):
    request.addfinalizer(lambda: host.sh(f"virsh -q schedinfo db --live --set {quota}=-1"))
    host.sh(f"virsh -q schedinfo db --live --set {quota}=20000")
    assert_relieves(host, watch, "cpu-quota", f"{quota}=-1")


def test_a_slices_quota(host, watch, request):
    command = "systemctl set-property --runtime -- machine.slice CPUQuota="
    request.addfinalizer(lambda: host.sh(command))
    host.sh(f"{command}20%")
    assert_relieves(host, watch, "cpu-quota", command)


def test_a_domain_that_takes_the_cpu(host, watch):
    watch.fresh()
    watch.until(lambda frame: is_well(frame) and not frame.rows("findings", victim="db"))
    spinning(host, "miner")
    assert_relieves(host, watch, "cpu-starved", "virsh schedinfo --domain miner")
