"""Guests that lock up, run out of files or are emulated, and those that look like them."""

import pytest

from tests.support.stepped_host import VCPU, found
from vmtop.collectors.vms.open_files import is_out_of_files
from vmtop.sample.monitor import OverdueReport

SPIN, CALM = (1, 0), (0.1, 0)


def works(failing, vm, seconds, share, iops, packets):
    vm.shares[VCPU] = share
    vm.does(iops)
    if "db" in failing.packets:
        failing.packets["db"] = packets
    return failing.run(seconds)


def severities(frames):
    return {row.severity for frame in frames for row in frame.findings}


def test_a_lockup_is_found_and_lasts(failing):
    vm = failing.server("db")
    failing.run(6)
    frames = works(failing, vm, 20, SPIN, 0, (0, 30, 0))
    assert [len(frame.findings) for frame in frames] == [0] * 5 + [1] * 15
    summary = "db has locked up: its disk I/O and traffic stopped 20s ago, and a vCPU spins."
    assert (frames[-1].findings[0].summary, severities(frames)) == (summary, {"critical"})
    (row,) = frames[-1].vm_health
    assert (row.spinning_s, row.usual_requests_per_s, row.usual_packets_per_s) == (20, 50, 30)
    assert works(failing, vm, 4, CALM, 50, (30, 30, 0))[-1].findings == []


@pytest.mark.parametrize(
    ("share", "iops", "packets"),
    [(SPIN, 50, (30, 30, 0)), (SPIN, 0, (1, 1, 0)), (SPIN, 1, (0, 0, 0)), (CALM, 0, (0, 0, 0))],
    ids=["computes and serves", "only sends", "only writes", "falls idle"],
)
def test_a_guest_with_a_sign_of_life_has_not_locked_up(failing, share, iops, packets):
    vm = failing.server("db")
    failing.run(5)
    assert found(works(failing, vm, 9, share, iops, packets)) == set()


def test_a_busy_monitor_does_not_erase_what_is_usual(failing):
    vm = failing.server("db")
    failing.run(5)
    failing.reported["db"] = {"status": "stale", "io": None}
    failing.run(1)
    failing.reported["db"] = {}
    assert severities(works(failing, vm, 8, SPIN, 0, (0, 0, 0))) == {"critical"}


def test_a_guest_that_has_only_ever_computed(failing):
    assert found(works(failing, failing.server("db"), 10, SPIN, 0, (0, 0, 0))) == set()


def test_a_boot_menu_is_too_short_and_a_survived_spin_raises_the_bar(failing):
    vm, frames = failing.server("db"), []
    for seconds in (5, 8):
        frames += works(failing, vm, 5, CALM, 50, (30, 30, 0))
        frames += works(failing, vm, seconds, SPIN, 0, (0, 0, 0))
    assert found(frames) == set()


@pytest.mark.parametrize(("has_tap", "severity"), [(True, "info"), (False, "warning")])
def test_disk_io_alone_is_weak_evidence(failing, has_tap, severity):
    vm = failing.server("db", has_tap=has_tap)
    works(failing, vm, 6, CALM, 50, (0, 0, 0))
    assert severities(works(failing, vm, 8, SPIN, 0, (0, 0, 0))) == {severity}


@pytest.mark.parametrize(
    ("packets", "severity"), [((0, 0, 9), "critical"), ((0, 9, 0), "info"), ((0, 0, 0), "info")]
)
def test_a_lockup_from_before_vmtop_started(failing, packets, severity):
    vm = failing.server("db")
    vm.requests, failing.totals["db"] = 10**6, (10**6, 10**6, 0)
    (finding,) = works(failing, vm, 9, SPIN, 0, packets)[-1].findings
    assert (finding.kind, finding.severity) == ("guest-locked-up", severity)


def test_one_stray_request_of_a_guest_that_computes_is_no_steady_work(failing):
    vm = failing.server("db")
    vm.requests, failing.totals["db"] = 10**6, (10**6, 10**6, 0)
    works(failing, vm, 2, SPIN, 1, (1, 9, 0))
    assert severities(works(failing, vm, 9, SPIN, 0, (0, 9, 0))) == set()


def test_a_balloon_driver_that_stops_too_makes_weak_evidence_a_warning(failing):
    vm = failing.server("db")
    works(failing, vm, 6, CALM, 50, (0, 0, 0))
    report = OverdueReport(failing.wall_s, 2)
    works(failing, vm, 5, SPIN, 0, (0, 0, 0))
    failing.reported["db"] = {"overdue_report": report}
    (finding,) = failing.run(5)[-1].findings
    assert (finding.kind, finding.severity) == ("guest-locked-up", "warning")
    assert "Its balloon driver last reported 10s ago, and should every 2s" in finding.evidence


@pytest.mark.parametrize(("iops", "expected"), [(0, {"warning"}), (1, set())])
def test_an_old_report_counts_unless_the_guest_has_worked_since(failing, iops, expected):
    vm = failing.server("db")
    failing.reported["db"] = {"overdue_report": OverdueReport(failing.wall_s - 600, 10)}
    works(failing, vm, 2, SPIN, iops, (0, 0, 0))
    assert severities(works(failing, vm, 9, SPIN, 0, (0, 0, 0))) == expected


def with_files(failing, count, limit):
    failing.server("db", has_tap=False)
    for fd in set(range(count)) - {9, 10, 11}:
        (failing.host.root / f"proc/100/fd/{fd}").symlink_to(f"socket:[{fd}]")
    failing.host.write("proc/100/limits", f"Max open files   {limit}   200    files\n")
    return failing.run(5)[-1]


@pytest.mark.parametrize(
    ("count", "kinds"), [(80, []), (95, ["guest-file-limit"]), (100, ["guest-out-of-files"])]
)
def test_open_files_near_their_limit(failing, count, kinds):
    frame = with_files(failing, count, 100)
    assert ([row.kind for row in frame.findings], frame.vm_health[0].files_pct) == (kinds, count)
    assert is_out_of_files(failing._guests.all[0]) == (count == 100)
    for row in frame.findings:
        assert f"{count - 3} socket" in row.evidence
        assert row.command == "prlimit --pid 100 --nofile=400:400"
        assert row.undo == "prlimit --pid 100 --nofile=100:200"


def test_open_files_without_a_limit(failing):
    frame = with_files(failing, 20, "unlimited")
    assert (frame.vm_health[0].file_limit, frame.findings) == (None, [])


@pytest.mark.parametrize(
    ("program", "arguments", "host_has_kvm", "why"),
    [
        ("qemu-system-x86_64", ("-machine", "accel=kvm:tcg"), False, "fell back"),
        ("qemu-system-x86_64", (), True, "names no accelerator"),
        ("kvm", ("-id", "101", "-machine", "accel=tcg"), True, "its manager"),
        ("qemu-system-x86_64", (), False, None),
        ("qemu-system-x86_64", ("-accel", "tcg"), True, None),
        ("qemu-system-riscv64", (), True, None),
    ],
)
def test_tcg_by_mistake(failing, program, arguments, host_has_kvm, why):
    failing.has_kvm = host_has_kvm
    failing.host.write("proc/sys/kernel/arch", "x86_64\n")
    failing.server("db", *arguments, has_kvm=False, program=program)
    findings = failing.run(5)[-1].findings
    assert [(row.severity, why in row.summary) for row in findings] == [("info", True)] * bool(why)
