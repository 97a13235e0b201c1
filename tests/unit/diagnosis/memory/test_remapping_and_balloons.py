import pytest

from tests.support.samples import WALL_S, drive_counters, monitors, process
from tests.support.stepped_host import found
from vmtop.collectors.monitors.guest_reports import GuestReports, Report
from vmtop.sample.core import OK
from vmtop.sample.exits import KvmCounters
from vmtop.sample.memory import HostMemory, Memory, Paging, VmMemory
from vmtop.sample.monitor import GuestSwap, Monitor, OverdueReport
from vmtop.sample.vms import Drive, Processes

KEY = "100@100"


@pytest.mark.parametrize(
    ("hints", "copies", "faults", "grown_pages", "guest_share", "command"),
    [
        (30_000, 0, 30_000, 0, 0.3, "sysctl kernel.numa_balancing=0"),
        (0, 30_000, 30_000, 0, 0.3, "echo 0 > /sys/kernel/mm/ksm/run"),
        (30_000, 0, 30_000, 0, 0.65, "sysctl kernel.numa_balancing=0"),
        (30_000, 0, 30_000, 0, 0.85, None),  # It loses little.
        (30_000, 0, 2000, 0, 0.3, None),  # It polls before it halts, and the faults are others'.
        (30_000, 0, 30_000, 29_000, 0.3, None),  # It uses its memory for the first time.
        (0, 0, 30_000, 0, 0.3, None),
    ],
)
def test_faults_that_the_host_provokes(
    stepped, hints, copies, faults, grown_pages, guest_share, command
):
    def sources(tick):
        rss_bytes = (1 << 30) + tick * grown_pages * 4096
        host = HostMemory(numa_faults=tick * hints, ksm_copies=tick * copies, numa_balancing=1)
        own = process(tick * 0.9, guest_s=tick * guest_share, rss_bytes=rss_bytes)
        return {
            "threads": Processes({KEY: own}),
            "memory": Memory(host, {KEY: VmMemory(paging=Paging(tick * faults))}),
        }

    stepped.vm("db")
    stepped.sources = sources
    rows = stepped.run(5)[-1].findings
    assert [(r.kind, r.command) for r in rows] == [("memory-stalled", command)] * bool(command)


@pytest.mark.parametrize(
    ("faults", "halts", "hurts"), [(1500, 50, True), (1500, 2800, False), (600, 50, False)]
)
def test_few_but_slow_faults_count_if_they_explain_the_exits(stepped, faults, halts, hurts):
    def sources(tick):
        counts = {"exits": 4500 * tick, "pf_fixed": faults * tick, "halt_exits": halts * tick}
        paging = VmMemory(paging=Paging(tick * faults))
        return {
            "threads": Processes({KEY: process(tick * 0.9, guest_s=tick * 0.3)}),
            "memory": Memory(HostMemory(ksm_copies=tick * faults), {KEY: paging}),
            "debugfs": KvmCounters({KEY: counts}),
        }

    stepped.vm("db")
    stepped.sources = sources
    assert found(stepped.run(5)) == ({("memory-stalled", "db")} if hurts else set())


@pytest.mark.parametrize(
    ("taken", "emulated", "hurts"), [(7000, 0, True), (7000, 6800, False), (200, 0, False)]
)
def test_faults_that_kvm_tries_again_count_but_other_exits_do_not(stepped, taken, emulated, hurts):
    def sources(tick):
        rates = {"exits": 7300, "pf_fixed": 200, "pf_taken": taken, "pf_emulate": emulated}
        paging = VmMemory(paging=Paging(tick * 200))
        return {
            "threads": Processes({KEY: process(tick * 0.9, guest_s=tick * 0.3)}),
            "memory": Memory(HostMemory(ksm_copies=tick * 200), {KEY: paging}),
            "debugfs": KvmCounters({KEY: {name: tick * rate for name, rate in rates.items()}}),
        }

    stepped.vm("db")
    stepped.sources = sources
    frames = stepped.run(5)
    assert found(frames) == ({("memory-stalled", "db")} if hurts else set())
    (faults,) = (row for row in frames[-1].exits if row.reason == "page_fault")
    assert faults.per_s == pytest.approx(taken - emulated)


def test_a_guests_swapping_has_a_rate_from_its_first_report_however_long_it_was_calm():
    reports = GuestReports()

    def swap(in_bytes, at_s):
        reports.add(Report(at_s, in_bytes), 10, "running", at_s)
        return reports.swap

    assert [swap(0, at_s) for at_s in (10, 20)] == [None, None]
    assert swap(500, 30) == swap(500, 30) == GuestSwap(500, 30, 0, 20)
    assert swap(500, 40) is swap(500, 3600)
    assert swap(900, 3610) == GuestSwap(900, 3610, 500, 3600)
    assert swap(2**64 - 1, 3620) is None


@pytest.mark.parametrize(
    ("report", "period_s", "states", "is_overdue"),
    [
        (Report(100, 0), 10, {121: "running"}, False),
        (Report(100, 0), 10, {122: "running"}, True),
        (Report(100, 0), None, {900: "running"}, False),  # Its one report came when it booted.
        (Report(100, 2**64 - 1), 10, {900: "running"}, False),  # Windows, without its service.
        (Report(0, 0), 10, {900: "running"}, False),
        (Report(100, 0), 10, {200: "running", 900: "paused"}, False),
        (Report(100, 0), 10, {105: "paused", 900: "running", 915: "running"}, False),
        (Report(100, 0), 10, {105: "paused", 900: "running", 930: "running"}, True),
    ],
)
def test_a_report_is_overdue_only_if_the_guest_was_asked_and_could_answer(
    report, period_s, states, is_overdue
):
    reports = GuestReports()
    for now_s, state in states.items():
        reports.add(report, period_s, state, now_s)
    assert reports.overdue == (OverdueReport(100, 10) if is_overdue else None)


@pytest.mark.parametrize(
    ("left_mib", "total_mib", "available_mib", "iops", "has_stopped"),
    [
        (1024, 900, 20, 0, True),
        (1024, 3900, 2000, 0, True),  # The balloon took the rest after the report.
        (1024, 900, 600, 0, False),
        (1024, 900, 20, 5, False),  # Only its driver has stopped.
        (4096, 3900, 20, 0, False),
    ],
)
def test_a_guest_that_has_stopped_because_of_its_balloon(
    stepped, left_mib, total_mib, available_mib, iops, has_stopped
):
    def sources(tick):
        io = {"vda": drive_counters(tick * iops, tick * iops)}
        report = OverdueReport(WALL_S - 10, 2, total_mib << 20, available_mib << 20)
        figures = {"balloon_bytes": left_mib << 20, "overdue_report": report}
        monitor = Monitor(OK, "", "running", {"vda": Drive()}, io, **figures)
        return {"qmp": monitors(tick, **{KEY: monitor})}

    stepped.vm("db")
    stepped.sources = sources
    frame = stepped.run(6)[-1]
    assert frame.vm_health[0].unreported_s == 16
    summary = "db ran out of memory and has stopped. Its balloon leaves it only 1.0G of 4.0G."
    assert [row.summary for row in frame.findings] == [summary] * has_stopped


@pytest.mark.parametrize(
    ("balloon_gib", "swapped_mib", "reports_until", "hurts"),
    [(1, 4, 99, True), (4, 4, 99, False), (1, 0, 99, False), (1, 4, 4, False)],
)
def test_a_guest_that_swaps_because_of_its_balloon(
    stepped, balloon_gib, swapped_mib, reports_until, hurts
):
    reports = GuestReports()

    def sources(tick):
        at_s = min(tick // 2 * 2, reports_until)
        reports.add(Report(WALL_S + at_s, at_s * swapped_mib << 20), 2, "running", WALL_S + tick)
        io = {"vda": drive_counters(tick * 1000, tick * 700)}
        figures = {"balloon_bytes": balloon_gib << 30, "guest_swap": reports.swap}
        monitor = Monitor(OK, "", "running", {"vda": Drive()}, io, **figures)
        return {"qmp": monitors(tick, **{KEY: monitor})}

    stepped.vm("db")
    stepped.sources = sources
    frames = stepped.run(25 if reports_until < 99 else 8)
    assert found(frames[-1:]) == ({("swapping", "db")} if hurts else set())
    if hurts:
        assert frames[-1].findings[0].summary == (
            "db reads 4.0M/s from its own swap. Its balloon leaves it only 1.0G of 4.0G."
        )
