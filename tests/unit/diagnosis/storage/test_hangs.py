"""Storage that hangs, and what only looks like it."""

import pytest

from tests.support.stepped_host import VCPU, WORKER, found
from vmtop.sample.resources import Placement, Resources, Volumes

IN_IO = "D", "io_schedule"
both_monitors = pytest.mark.parametrize("has_counters", [True, False])


def test_a_device_that_completes_only_discards_does_not_hang(stepped):
    stepped.disk("sda", "8:0").does(in_flight=8, discards=200)
    stepped.vm("db", "sda")
    assert found(stepped.run(6)) == set()


def test_a_volume_does_not_hang_while_its_disk_works_through_one_large_discard(stepped):
    disk, volume = stepped.disk("sda", "8:0"), stepped.disk("dm-0", "253:0", ["sda"])
    stepped.vm("db", "dm-0")
    stepped.run(2)
    disk.does(in_flight=8, discards=200)
    volume.does(in_flight=1)
    assert found(stepped.run(6)) == set()


@pytest.mark.parametrize("aio", ["threads", "native"])
@pytest.mark.parametrize("leaked", [1, 3, 2**32 - 1])
def test_a_count_that_leaked_before_the_start_is_no_hang(stepped, leaked, aio):
    stepped.disk("md0", "9:0").does(in_flight=leaked)
    stepped.vm("db", "md0", aio)
    assert found(stepped.run(6)) == set()


def test_a_count_that_the_driver_does_not_confirm_is_no_hang(stepped):
    stepped.disk("sda", "8:0", inflight="0 0", mq__0="").does(in_flight=40)
    stepped.vm("db", "sda", "native")
    assert found(stepped.run(6)) == set()


@pytest.mark.parametrize(("iops", "depth"), [(3, 0), (8000, 8)])
def test_a_count_that_stays_while_requests_come_and_go_is_no_hang(stepped, iops, depth):
    disk, vm, frames = stepped.disk("md0", "9:0"), stepped.vm("db", "md0", "native"), []
    for _ in range(2):
        disk.does(in_flight=6 + depth, iops=iops)
        vm.does(iops)
        frames += stepped.run(3)
        disk.does(in_flight=6)
        vm.does(0)
        frames += stepped.run(5)
    assert found(frames) == set()


def test_a_leaked_count_does_not_make_a_device_saturated(stepped):
    stepped.disk("sda", "8:0").does(in_flight=1, iops=4, await_ms=25)
    stepped.vm("db", "sda").does(4, 25)
    assert found(stepped.run(6)) == set()


def test_a_device_with_a_leaked_count_can_still_hang(stepped):
    disk = stepped.disk("md0", "9:0").does(in_flight=2, iops=5)
    stepped.vm("db", "md0", "native", has_counters=False)
    stepped.run(3)
    disk.does(in_flight=3)
    assert found(stepped.run(4)) == {("disk-stalled", "db")}


@both_monitors
def test_only_the_guest_that_waits_is_a_victim(stepped, has_counters):
    stepped.disk("sda", "8:0").does(in_flight=1)
    stepped.vm("idle", "8:0", has_counters=has_counters)
    stepped.vm("db", "8:0", has_counters=has_counters).blocked[WORKER] = IN_IO
    frames = stepped.run(5)
    assert found(frames) == {("disk-stalled", "db")}
    (finding,) = frames[-1].findings
    assert finding.summary == "The storage of db hangs: sda has 1 in flight and completes none."
    assert finding.facts[1:] == ("Waiting now: db", "With an image there, but not waiting: idle")


@pytest.mark.parametrize(("before", "after"), [(0, 2), (1, 1), (32, 32)])
def test_a_guest_whose_asynchronous_io_stops_with_the_device_is_the_victim(stepped, before, after):
    disk = stepped.disk("sda", "8:0").does(in_flight=before, iops=1000 * before or 50, await_ms=0.9)
    stepped.vm("idle", "8:0", "io_uring")
    vm = stepped.vm("db", "8:0", "io_uring").does(50)
    stepped.run(5)
    disk.does(in_flight=after)
    vm.does(0)
    assert found(stepped.run(6)) == {("disk-stalled", "db")}


@both_monitors
@pytest.mark.parametrize(
    ("in_flight", "sysfs"),
    [
        (1, {"inflight": "1 0", "mq__0": ""}),
        (32, {}),
        (32, {"inflight": "0 0", "mq__0": "", "device__state": "blocked"}),
    ],
    ids=["the driver has it", "too many for a leak", "the link is down"],
)
def test_a_hang_from_before_the_start_needs_no_blocked_thread(
    stepped, in_flight, sysfs, has_counters
):
    stepped.disk("sda", "8:0", **sysfs).does(in_flight)
    for number, name in enumerate(("idle", "db")):
        stepped.disk(f"dm-{number}", f"253:{number}", ["sda"]).does(in_flight * number)
        stepped.vm(name, f"dm-{number}", "native", has_counters)
    frames = stepped.run(5)
    assert found(frames) == {("disk-stalled", "db")}
    assert "sda has" in frames[-1].findings[0].summary


def test_where_waits_do_not_show_the_finding_says_so(stepped):
    stepped.disk("sda", "8:0").does(in_flight=32)
    stepped.vm("db", "8:0", "native")
    (finding,) = stepped.run(5)[-1].findings
    assert finding.summary.endswith("completes none. db may be waiting for it.")


@pytest.mark.parametrize(
    ("filesystem", "blocked"),
    [("ext4", ("D", "percpu_rwsem_wait")), ("fuse.glusterfs", ("S", "request_wait_answer"))],
)
def test_a_thread_that_blocks_later_is_found_without_counters(stepped, filesystem, blocked):
    vm = stepped.vm("db", "0:44", has_counters=False, filesystem=filesystem)
    stepped.run(3)
    vm.blocked[WORKER] = blocked
    assert found(stepped.run(6)) == {("disk-stalled", "db")}


def test_a_thread_that_is_blocked_at_each_look_but_runs_in_between_does_not_hang(stepped):
    vm = stepped.vm("db", "0:44", has_counters=False)
    vm.blocked[WORKER], vm.shares[WORKER] = IN_IO, (0.01, 0)
    assert found(stepped.run(8)) == set()


def test_on_a_crowded_host_every_vm_gets_its_turn(stepped, monkeypatch):
    monkeypatch.setattr("vmtop.collectors.vms.threads.SCANNED_THREADS", 8)
    vms = [stepped.vm(f"vm-{number}", "0:44", has_counters=False) for number in range(6)]
    stepped.run(2)
    for vm in vms:
        vm.blocked[WORKER] = "D", "rpc_wait_bit_killable"
    assert found(stepped.run(8)[-1:]) == {("disk-stalled", *stepped.vms)}


@both_monitors
def test_a_hung_filesystem_under_idle_guests_is_named_and_has_no_victim_yet(stepped, has_counters):
    stepped.sources = lambda _: {"space": Volumes({}, ("0:44",))}
    db, _ = (stepped.vm(n, "0:44", "threads", has_counters, "nfs4") for n in ("db", "web"))
    (finding,) = stepped.run(5)[-1].findings
    assert (finding.kind, finding.severity, finding.victims) == ("disk-stalled", "critical", ())
    assert finding.summary == (
        "Storage hangs: /srv does not answer. "
        "db, web have images there, and do not wait for it yet."
    )
    db.blocked[WORKER] = "D", "rpc_wait_bit_killable"
    assert found(stepped.run(7)[-1:]) == {("disk-stalled", "db")}


@pytest.mark.parametrize("device", [None, "sda"])
@pytest.mark.parametrize(
    "wchan", ["mem_cgroup_handle_over_high", "__mem_cgroup_handle_over_high", "0"]
)
def test_a_vm_that_memory_high_holds_is_not_on_hung_storage(stepped, device, wchan):
    stepped.disk("sda", "8:0")
    stepped.vm("db", device).blocked[VCPU] = "D", wchan
    limited = Resources({"100@100": Placement(memory_limit_bytes=2 << 20)}, {})
    stepped.sources = lambda _: {"resources": limited}
    frames = stepped.run(6)
    assert found(frames) == {("memory-stalled", "db")}
    assert frames[-1].findings[0].summary == "db is held by its cgroup's memory limit of 2.0M."


@pytest.mark.parametrize(
    ("device", "wchan"), [(None, "0"), ("sda", "__refrigerator"), ("sda", "handle_userfault")]
)
def test_other_uninterruptible_sleeps_are_not_storage(stepped, device, wchan):
    stepped.disk("sda", "8:0")
    stepped.vm("db", device).blocked[VCPU] = "D", wchan
    assert found(stepped.run(6)) == set()
