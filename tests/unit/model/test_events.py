from msgspec.structs import replace

from tests.support.samples import SECOND, disk, last_frame, monitors, process, sample, steady_host
from vmtop.sample.core import Reading
from vmtop.sample.disks import Disks
from vmtop.sample.monitor import Monitor
from vmtop.sample.net import Link, Links
from vmtop.sample.vms import Drive, Processes, ThreadTimes, Vm, Vms


def texts(*samples):
    return [(event.severity, event.text) for event in last_frame(*samples).events]


def test_a_steady_host_has_none():
    assert texts(steady_host(1), steady_host(2)) == []


def test_changes_of_a_vm():
    def host(tick, vcpus, letter, state, drives):
        return sample(
            tick,
            vms=Vms({"k": Vm(1, "db", vcpus=vcpus)}),
            threads=Processes(
                {
                    "k": process(
                        state=letter, vcpus=dict.fromkeys(range(vcpus), ThreadTimes(2, 0, 0))
                    )
                }
            ),
            qmp=monitors(tick, k=Monitor("ok", "", state, dict.fromkeys(drives, Drive()))),
        )

    assert texts(host(1, 1, "S", "running", ["vda"]), host(2, 2, "T", "io-error", ["vdb"])) == [
        ("critical", "db was stopped by a signal"),
        ("info", "db went from 1 to 2 vCPUs"),
        ("critical", "db went from running to io-error: an I/O error or a full disk"),
        ("info", "db lost disk vda"),
        ("info", "db got disk vdb"),
    ]


def test_changes_of_the_host():
    before = sample(1, diskstats=Disks({"sda": disk()}), links=Links({1: Link("eth0", state="up")}))
    after = sample(2, diskstats=Disks({}), links=Links({1: Link("eth0", state="down")}))
    assert [
        text for _, text in texts(before, replace(after, wall_ns=after.wall_ns - 90 * SECOND))
    ] == [
        "The clock was set back by 1m30s",
        "Device sda is gone",
        "Link eth0 went from up to down",
    ]


def test_a_source_that_fails_does_not_end_its_vms():
    broken = sample(2, vms=Reading(2, status="error", detail="no /proc"))
    assert texts(steady_host(1), broken) == [("warning", "vms error: no /proc")]


def test_a_flood_is_counted():
    many = sample(2, vms=Vms({str(n): Vm(n, f"vm-{n}") for n in range(250)}))
    assert texts(sample(1, vms=Vms({})), many)[-1] == ("warning", "50 more events")
