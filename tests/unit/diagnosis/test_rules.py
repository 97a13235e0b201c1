"""Hosts of other sizes and loads than the lab's, and the life of a finding."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.loads import diagnosed, verdicts
from tests.support.samples import disk, drive_counters, monitors, process, sample, steady_host
from vmtop.sample.core import OK, STALE
from vmtop.sample.disks import Disks
from vmtop.sample.monitor import NO_CLIENT, Monitor
from vmtop.sample.vms import Processes, ThreadTimes

names = st.lists(
    st.text("ab-1 $'数;", min_size=1, max_size=9), min_size=2, max_size=30, unique=True
)


def with_sources(tick, vms, **sources):
    base = steady_host(tick, vms)
    kept = {name: reading for name, reading in base.sources.items() if name != "ftrace"}
    return replace(base, sources=kept | sample(tick, **sources).sources)


def shared_disk(seconds):
    """Each second is the busy share of the device, and the IOPS and ms of each VM."""
    totals, busy_ms = {}, 0
    for tick, (busy, loads) in enumerate(seconds, 1):
        busy_ms += round(busy * 1000)
        for name, (iops, wait_ms) in loads.items():
            count, time_ms = totals.get(name, (0, 0))
            totals[name] = count + iops, time_ms + round(iops * wait_ms)
        reads, read_ms = map(sum, zip(*totals.values(), strict=True))
        device = disk(reads=reads, read_sectors=reads * 8, read_ms=read_ms, busy_ms=busy_ms)
        drives = next(iter(steady_host(1).sources["qmp"].data.vms.values())).drives
        answers = {
            name: Monitor(OK, "", "running", drives, {"vda": drive_counters(*total)})
            for name, total in totals.items()
        }
        sources = {"diskstats": Disks({"sda": device}), "qmp": monitors(tick, **answers)}
        yield with_sources(tick, list(loads), **sources)


def stealing(shares):
    waited_s = 0
    for tick, share in enumerate(shares, 1):
        waited_s += share
        yield with_sources(tick, ["db"], threads=Processes({"db": process(tick * 0.4, waited_s)}))


@settings(max_examples=30)
@given(names, st.integers(20, 2000), st.floats(0.1, 8), st.floats(12, 60), st.integers(5, 50))
def test_a_neighbour_is_named_on_any_device(vms, iops, usual_ms, rise, greed):
    victim, hog, *idle = vms
    rest = dict.fromkeys(idle, (0, 0))
    calm = 0.2, {victim: (iops, usual_ms), hog: (1, usual_ms)} | rest
    storm = 1, {victim: (iops, usual_ms * rise), hog: (iops * greed, usual_ms * rise * 2)} | rest
    frames = diagnosed(shared_disk([calm] * 7 + [storm] * 4))
    assert not any(frame.findings for frame in frames[:7])
    assert verdicts(frames[-1]) == [("disk-neighbour", victim, hog)]
    assert shlex.split(frames[-1].findings[0].command)[-1] == f"--vm={hog}"


@settings(max_examples=30)
@given(names, st.integers(5, 2000), st.floats(0.1, 15), st.integers(5, 50))
def test_a_busy_vm_that_hurts_no_one_is_no_finding(vms, iops, usual_ms, greed):
    other, busy, *_ = vms
    calm = 0.2, {other: (iops, usual_ms), busy: (1, usual_ms)}
    storm = 1, {other: (iops, usual_ms * 1.1), busy: (iops * greed, usual_ms)}
    assert not any(f.findings for f in diagnosed(shared_disk([calm] * 7 + [storm] * 8)))


def test_trouble_that_was_just_short_of_a_symptom_is_not_taken_for_the_usual():
    loads = {"db": (16, 42), "backup": (160, 58)}
    frames = diagnosed(shared_disk([(0.8, loads)] * 6 + [(0.95, loads)] * 4))
    assert verdicts(frames[-1]) == [("disk-neighbour", "db", "backup")]


def test_among_equals_no_one_is_blamed():
    crowd = 1, dict.fromkeys("abcd", (100, 60))
    assert verdicts(diagnosed(shared_disk([crowd] * 6))[-1]) == [("disk-saturated", "a", None)]


def test_a_culprit_that_is_not_known_says_which_source_would_tell():
    (finding,) = diagnosed(stealing([0.6] * 6))[-1].findings
    assert (finding.kind, finding.culprit) == ("cpu-starved", None)
    assert "unknown; bpf or ftrace would tell" in finding.summary


@given(st.integers(2, 128), st.floats(0.3, 0.6))
def test_one_starved_vcpu_shows_in_a_vm_of_any_size(count, share):
    def host(tick):
        busy = process(tick * 0.4, tick * share)
        resting = {index: ThreadTimes(100 + index, 1, 0, 0) for index in range(1, count)}
        threads = Processes({"db": replace(busy, vcpus=busy.vcpus | resting)})
        return with_sources(tick, ["db"], threads=threads)

    (finding,) = diagnosed(map(host, range(1, 9)))[-1].findings
    assert finding.summary.startswith(f"db's vCPU 0 waits for a CPU {share:.0%} of the time.")


@given(st.integers(2, 200), st.integers(0, 2))
@settings(max_examples=10)
def test_a_crowd_of_waiting_main_loops_is_one_finding(count, with_starved_vcpus):
    vms = [f"vm-{number}" for number in range(count)]

    def host(tick):
        main = ThreadTimes(1, tick * 10**7, tick * 4 * 10**8)
        processes = {
            name: process(tick * 0.1, tick * 0.6 * (place < with_starved_vcpus), main=main)
            for place, name in enumerate(vms)
        }
        return with_sources(tick, vms, threads=Processes(processes))

    (finding,) = diagnosed(map(host, range(1, 7)))[-1].findings
    assert finding.kind == ("cpu-starved" if with_starved_vcpus else "iothread-starved")


@pytest.mark.parametrize("count", [3, 150])
def test_qemus_that_are_silent_for_want_of_a_cpu_are_no_finding_of_their_own(count):
    vms = [f"vm-{number}" for number in range(count)]

    def host(tick, spinning):
        starved = ThreadTimes(1, tick * 10**7, tick * 9 * 10**8)
        mains = dict.fromkeys(vms, starved) | dict.fromkeys(
            spinning, ThreadTimes(1, tick * 10**9, 0)
        )
        threads = Processes({name: process(main=main) for name, main in mains.items()})
        silent = monitors(tick, **dict.fromkeys(vms, Monitor(STALE, "no answer")))
        return with_sources(tick, vms, threads=threads, qmp=silent)

    crowd = ("iothread-starved", "vm-0", None)
    assert verdicts(diagnosed(host(tick, []) for tick in range(1, 7))[-1]) == [crowd]
    found = verdicts(diagnosed(host(tick, ["vm-1"]) for tick in range(1, 7))[-1])
    assert found[:2] == [("unresponsive", "vm-1", None), crowd]


@pytest.mark.parametrize(("run_share", "kinds"), [(0, ["unresponsive"]), (0.03, [])])
def test_a_queue_of_clients_is_a_hang_only_if_the_main_loop_stands_still(run_share, kinds):
    def host(tick):
        threads = Processes({"db": process(main=ThreadTimes(1, round(tick * run_share * 1e9), 0))})
        silent = monitors(tick, db=Monitor(STALE, NO_CLIENT))
        return with_sources(tick, ["db"], threads=threads, qmp=silent)

    assert [row.kind for row in diagnosed(map(host, range(1, 7)))[-1].findings] == kinds


def test_a_blip_is_no_finding():
    assert not any(frame.findings for frame in diagnosed(stealing([0, 0, 0.6, 0.6, *[0] * 6])))


def test_mild_starvation_must_last_longer():
    shown = [bool(frame.findings) for frame in diagnosed(stealing([0.35] * 8))]
    assert shown == [False] * 6 + [True] * 2


def test_a_finding_begins_once_outlasts_lulls_and_ends_once():
    frames = diagnosed(stealing([0, *[0.6] * 4, *[0, 0.6] * 7, 0.6, *[0] * 8]))
    shown = "".join("x" if frame.findings else "." for frame in frames)
    assert shown == "..." + "x" * 21 + "...."
    events = [event.kind for frame in frames for event in frame.finding_events]
    assert events == ["finding", "finding-ended"]


@pytest.mark.parametrize(
    ("busy", "device_ms", "expected"),
    [(0.02, 0.3, [("disk-throttled", "db", None)]), (0.6, 20, []), (0.02, 0.3, None)],
)
def test_a_limit_that_qemu_was_not_asked_for_is_inferred(busy, device_ms, expected):
    """With `expected` None, QEMU has said that there is no limit."""

    def at(tick):
        drive = steady_host(1, ["db"]).sources["qmp"].data.vms["db"].drives["vda"]
        drives = {"vda": replace(drive, effective_cache_mode="none" if expected is None else None)}
        monitor = Monitor(OK, "", "running", drives, {"vda": drive_counters(tick * 30, tick * 990)})
        times = {"read_ms": round(tick * 30 * device_ms), "busy_ms": round(tick * busy * 1000)}
        device = Disks({"sda": disk(reads=tick * 30, **times)})
        return with_sources(tick, ["db"], diskstats=device, qmp=monitors(tick, db=monitor))

    found = verdicts(diagnosed(map(at, range(1, 8)))[-1])
    assert [each for each in found if each[0] == "disk-throttled"] == (expected or [])


def test_a_vm_on_ceph_is_not_checked_for_hangs():
    drive = steady_host(1, ["db"]).sources["qmp"].data.vms["db"].drives["vda"]
    drives, io = {"vda": replace(drive, file="rbd:vms/db")}, {"vda": drive_counters()}
    answer = Monitor(OK, "", "running", drives, io)
    frames = diagnosed(with_sources(t, ["db"], qmp=monitors(t, db=answer)) for t in (1, 2))
    assert ("disk-stalled", "db") in [(row.kinds, row.vms) for row in frames[-1].unchecked]
