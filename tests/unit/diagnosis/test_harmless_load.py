"""Work that looks like trouble and is none, each beside the trouble that it resembles."""

import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND, process, steady_host
from tests.support.stepped_host import found
from vmtop.sample.exits import KvmCounters
from vmtop.sample.host import CpuTimes, Program, Programs
from vmtop.sample.trace import BlockTrace, DeviceUse, Latencies, RunqTrace, Share, Trace, VmWaits
from vmtop.sample.vms import Processes

KEY = "100@100"  # Of the first VM.
NO_TIMES = Latencies({}, None, False, 0)
CARRIERS = (
    *("md0_raid5", "md127_raid10", "dmcrypt_write", "dmcrypt_write/2", "kcryptd", "jbd2/dm-0-8"),
    *("xfsaild/sda1", "txg_sync", "z_wr_iss", "z_wr_int_1", "loop3", "drbd_r_vm101", "nfsd"),
    *("btrfs-transacti", "kswapd0"),
)


def host_at(tick, cpu_pct=30, pressure_pct=0):
    busy_ms = tick * cpu_pct * 80
    return replace(
        steady_host(tick).sources["host"].data,
        cpu=CpuTimes(busy_ms, 0, 0, 0, 0, tick * 8000 - busy_ms),
        stalled_us={"memory": tick * pressure_pct * 10**4},
    )


def verdicts(frames):
    return [(row.kind, row.victim, row.culprit) for row in frames[-1].findings]


def saturate(stepped, sender):
    """`sender` is all that a trace of the disk shows."""

    def sources(tick):
        sent = {sender: Share(tick * 500, tick * 500 * 4096, 0, tick * 40 * SECOND)}
        uses = {"8:0": DeviceUse(NO_TIMES, NO_TIMES, {}, sent, 0, 0, ())}
        return {"bpf": Trace(None, BlockTrace(0, {"8:0": NO_TIMES}, uses))}

    stepped.disk("sda", "8:0").does(in_flight=40, iops=500, await_ms=80)
    stepped.vm("db", "8:0").does(20, 82)
    stepped.sources = sources


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_thread_that_carries_io_for_others_is_no_culprit(stepped, carrier):
    saturate(stepped, carrier)
    frames = stepped.run(4)
    assert verdicts(frames) == [("disk-saturated", "db", None)]
    assert (
        frames[-1].findings[0].summary.endswith("kernel threads send most of its load for others.")
    )


def test_the_vm_behind_a_carrier_is_the_culprit(stepped):
    saturate(stepped, "dmcrypt_write/2")
    stepped.vm("backup", "8:0").does(480, 82)
    assert verdicts(stepped.run(4)) == [("disk-neighbour", "db", "backup")]


def test_a_vm_that_is_all_of_a_sample_is_not_all_of_the_load(stepped):
    def sources(tick):
        sampled, sent = Latencies({}, None, True, 0), Share(tick * 20, tick * 20 * 4096, 0, 0)
        uses = {"8:0": DeviceUse(sampled, sampled, {KEY: sent}, {}, 0, 0, ())}
        return {"ftrace": Trace(None, BlockTrace(0, {"8:0": NO_TIMES}, uses))}

    saturate(stepped, "fio")
    stepped.sources = sources
    frame = stepped.run(4)[-1]
    assert frame.disk_users[0].ios_pct == 100
    assert "db sends 4% of its requests" in frame.findings[0].evidence
    assert "its own load" not in frame.findings[0].summary


def test_a_vms_share_of_an_array_is_not_measured_against_one_member(stepped):
    saturate(stepped, "md0_raid5")
    stepped.disk("md0", "9:0", ["sda"]).does(in_flight=160, iops=2000, await_ms=80)
    for name, iops in (("db", 20), ("web", 400)):
        stepped.vms.pop(name, None)
        stepped.vm(name, "9:0").does(iops, 82)
    assert verdicts(stepped.run(4)) == [("disk-saturated", "db", None)]


@pytest.mark.parametrize(
    ("sender", "command"),
    [("rsync", "-C rsync"), ("md0_resync", "/md0/md/sync_speed_max")],
)
def test_a_sender_with_a_load_of_its_own_is_the_culprit(stepped, sender, command):
    saturate(stepped, sender)
    frames = stepped.run(4)
    assert verdicts(frames) == [("disk-neighbour", "db", sender)]
    assert command in frames[-1].findings[0].command


def test_a_carrier_that_has_the_cpu_is_named_but_not_to_be_reniced(stepped):
    def sources(tick):
        waits = VmWaits(replace(NO_TIMES, total_ns=tick * SECOND), {}, {"md0_raid5": tick * SECOND})
        return {
            "threads": Processes({KEY: process(tick * 0.3, tick * 0.6)}),
            "bpf": Trace(None, None, RunqTrace(tick * SECOND, tick * SECOND, 0, {KEY: waits})),
        }

    stepped.vm("db")
    stepped.sources = sources
    (finding,) = stepped.run(4)[-1].findings
    assert (finding.kind, finding.culprit) == ("cpu-starved", None)
    assert "md0_raid5 runs during 100% of that wait, on behalf of others" in finding.summary


def keep_busy(stepped, programs, host_pct=30):
    stepped.sources = lambda tick: {
        "host": host_at(tick, host_pct),
        "programs": Programs(
            {pid: Program(name, tick * pct * 10**7) for pid, (name, pct) in enumerate(programs)}
        ),
    }


@pytest.mark.parametrize(
    ("device", "programs", "host_pct"),
    [
        ("rbd0", [("ceph-osd", 150)] * 3, 60),
        ("zd0", [("z_wr_iss", 70)] * 4, 60),
        ("sdb", [("ceph-osd", 150), ("z_wr_iss", 90), ("md0_raid5", 99), ("qemu-nbd", 99)], 99),
    ],
    ids=["ceph with CPUs to spare", "zfs with CPUs to spare", "not in its path"],
)
def test_a_storage_server_that_is_merely_busy_is_no_finding(stepped, device, programs, host_pct):
    stepped.disk(device, "230:0").does(iops=200, await_ms=3)
    stepped.vm("db", device).does(200, 4)
    keep_busy(stepped, programs, host_pct)
    assert found(stepped.run(5)) == set()


def test_a_pool_of_threads_on_a_host_with_no_cpu_left_is_the_limit(stepped):
    stepped.disk("zd0", "230:0").does(iops=200, await_ms=3)
    stepped.vm("db", "zd0").does(200, 4)
    keep_busy(stepped, [("z_wr_iss", 70)] * 8, host_pct=98)
    assert verdicts(stepped.run(5)) == [("cpu-bound", "db", None)]


@pytest.mark.parametrize(("disk_ms", "kind"), [(0.1, "cpu-bound"), (38, "disk-saturated")])
def test_an_arrays_one_thread_is_the_limit_unless_its_disks_are(stepped, disk_ms, kind):
    stepped.disk("sda", "8:0").does(iops=200, await_ms=disk_ms)
    stepped.disk("md0", "9:0", ["sda"]).does(in_flight=8, iops=200, await_ms=39)
    stepped.vm("db", "md0").does(200, 40)
    keep_busy(stepped, [("md0_raid5", 95)])
    assert verdicts(stepped.run(5)) == [(kind, "db", None)]


@pytest.mark.parametrize(
    ("per_s", "is_storm"),
    [
        ({"exits": 16_000, "halt_exits": 8000, "io_exits": 8000}, False),
        ({"exits": 80_000, "halt_exits": 20_000}, False),
        ({"exits": 8100, "halt_exits": 100, "io_exits": 8000}, True),
        ({"exits": 300_000, "halt_exits": 8000}, True),
    ],
    ids=["virtio kicks", "timers and IPIs", "a slow port", "a storm between halts"],
)
def test_halt_polling_is_not_the_cost_of_exits(stepped, per_s, is_storm):
    stepped.vm("db")
    stepped.sources = lambda tick: {
        "threads": Processes({KEY: process(tick * 0.95, guest_s=tick * 0.25)}),
        "debugfs": KvmCounters({KEY: {name: tick * count for name, count in per_s.items()}}),
    }
    assert found(stepped.run(5)) == ({("exit-storm", "db")} if is_storm else set())


@pytest.mark.parametrize(
    ("swapped_mib", "faults", "pressure_pct", "hurts"),
    [
        (50, 0, 0, False),
        (50, 5, 2, False),
        (50, 400, 0, True),
        (50, 0, 40, True),
        (-50, 0, 40, True),
    ],
)
def test_swapping_is_a_finding_only_if_something_waits(
    stepped, swapped_mib, faults, pressure_pct, hurts
):
    def sources(tick):
        swap_bytes = (1000 + tick * swapped_mib) << 20
        own = process(tick * 0.1, swap_bytes=swap_bytes, major_faults=tick * faults)
        return {"threads": Processes({KEY: own}), "host": host_at(tick, pressure_pct=pressure_pct)}

    stepped.vm("db")
    stepped.sources = sources
    assert found(stepped.run(5)) == ({("swapping", "db")} if hurts else set())


@pytest.mark.parametrize(
    ("device", "iops", "await_ms", "severities"),
    [("sda", 5, 400, ["critical"]), ("sda", 500, 40, ["info"]), ("8:0", 5, 400, [])],
)
def test_a_vm_without_counters_waits_as_long_as_a_device_that_is_its_own(
    stepped, device, iops, await_ms, severities
):
    stepped.disk("sda", "8:0").does(in_flight=2, iops=iops, await_ms=await_ms)
    stepped.vm("db", device, has_counters=False)
    assert [row.severity for row in stepped.run(5)[-1].findings] == severities
