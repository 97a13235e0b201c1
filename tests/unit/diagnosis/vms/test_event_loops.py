"""QEMU's main loop and iothreads: when they hold a guest up, and when they are merely busy."""

import pytest

from tests.support.stepped_host import IOTHREAD, MAIN, found
from vmtop.sample.net import LinkCounters, Traffic
from vmtop.sample.vms import Nic, Vm, Vms

STARVED, SPINNING = (0.05, 0.6), (0.97, 0)


@pytest.mark.parametrize("shares", [STARVED, SPINNING])
@pytest.mark.parametrize("has_counters", [True, False])
def test_a_vm_with_no_disk_has_no_io_to_hold_up(stepped, shares, has_counters):
    stepped.vm("router", has_counters=has_counters).shares[MAIN] = shares
    assert found(stepped.run(6)) == set()


def test_a_vm_with_no_disk_has_its_traffic_held_up(stepped):
    def sources(tick):
        router = Vm(100, "router", "kvm", 1, nics={"tap0": Nic()}, max_vcpus=1)
        tap = LinkCounters(7, tick * 10**7, tick * 10**4, 0, 0, tick * 10**7, tick * 10**4, 0, 0)
        return {"vms": Vms({"100@100": router}), "netdev": Traffic({"": {"tap0": tap}})}

    stepped.vm("router").shares[MAIN], stepped.sources = STARVED, sources
    (finding,) = stepped.run(6)[-1].findings
    assert finding.summary.startswith("router's network traffic is held up in QEMU")
    assert "IOPS" not in finding.evidence


def test_a_guest_that_asks_for_no_io_is_not_held_up(stepped):
    for name, iops in (("db", 50), ("idle", 0)):
        stepped.vm(name, "0:44").does(iops).shares[MAIN] = STARVED
    assert found(stepped.run(6)) == {("iothread-starved", "db")}


def test_without_counters_the_finding_does_not_claim_that_there_is_io(stepped):
    stepped.vm("db", "0:44", has_counters=False).shares[MAIN] = STARVED
    (finding,) = stepped.run(6)[-1].findings
    assert finding.summary.startswith("Any I/O of db is held up in QEMU")


@pytest.mark.parametrize("has_counters", [True, False])
def test_an_iothread_that_polls_is_no_finding(stepped, has_counters):
    stepped.disk("nvme0n1", "259:0").does(in_flight=1, iops=40_000, await_ms=0.02)
    vm = stepped.vm("db", "nvme0n1", has_counters=has_counters).does(40_000, 0.03)
    vm.shares[IOTHREAD] = SPINNING
    assert found(stepped.run(6)) == set()


def test_an_iothread_that_polls_for_a_slower_device_is_not_the_limit(stepped):
    stepped.disk("nvme0n1", "259:0").does(in_flight=128, iops=60_000, await_ms=2)
    stepped.vm("db", "nvme0n1").does(60_000, 2.1).shares[IOTHREAD] = SPINNING
    assert found(stepped.run(6)) == set()


def test_the_polling_of_one_thread_is_not_added_to_the_waiting_of_another(stepped):
    vm = stepped.vm("db", "0:44").does(40_000, 0.03)
    vm.shares |= {IOTHREAD: (0.75, 0), MAIN: (0.2, 0.21)}
    assert found(stepped.run(6)) == set()


def test_an_iothread_in_which_requests_queue_is_a_finding(stepped):
    stepped.disk("nvme0n1", "259:0").does(iops=4000, await_ms=0.1)
    stepped.vm("db", "nvme0n1").does(4000, 8).shares[IOTHREAD] = SPINNING
    assert found(stepped.run(6)) == {("iothread-starved", "db")}
