"""Every output gives the same verdict, and OK only if vmtop looked long enough and could see."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from tests.support.dashboard import Dashboard
from tests.support.judge import RECORDINGS
from tests.support.samples import SECOND, live_feed, record, steady_host
from vmtop.cli.main import main
from vmtop.config.config import Config
from vmtop.playback.fleet import Fleet
from vmtop.recording.fleets import directory_of
from vmtop.sample.core import Reading
from vmtop.sample.monitor import Monitor
from vmtop.themes.styles import Styles
from vmtop.tui.screens.fleet import FleetScreen

NAMES = ("db-1", "web-1", "web-2")
TICKS = range(1, 10)


def healthy(ticks=TICKS, names=NAMES):
    return [steady_host(tick, names) for tick in ticks]


def with_source(samples, name, reading, ticks=TICKS):
    changed = (replace(s, sources=s.sources | {name: reading}) for s in samples)
    return [new if old.seq in ticks else old for old, new in zip(samples, changed, strict=True)]


def with_vm(samples, source, name, ticks=TICKS, **changes):
    for each in (each for each in samples if each.seq in ticks):
        vms = each.sources[source].data.vms
        vms[name] = replace(vms[name], **changes)
    return samples


def without_monitor(samples, *names):
    for each in samples:
        for name in names:
            del each.sources["qmp"].data.vms[name]
    return samples


def with_libvirt(status, detail, names=NAMES):
    samples = healthy(names=names)
    for each in samples:
        reading = each.sources.pop("qmp")
        reading.data.vms.update(dict.fromkeys(names, Monitor(status, detail)))
        each.sources["libvirt"] = replace(reading, status=status, detail=detail)
    return samples


def every_minute(samples):
    return [replace(s, interval_s=60.0, time_ns=s.time_ns + s.seq * 59 * SECOND) for s in samples]


def with_io_pressure(samples):
    for each in samples:
        each.sources["host"].data.stalled_us["io"] = each.seq * 900_000
    return samples


@pytest.fixture
def check(tmp_path, capfd):
    def run(recording, *options):
        if isinstance(recording, list):
            record(tmp_path / "checked", recording)
            recording = tmp_path / "checked"
        code = main(["check", "--from", str(recording), *options])
        return code, capfd.readouterr().out

    return run


def report(tmp_path, samples, name="report.md"):
    record(tmp_path / "reported", samples)
    assert main(["report", str(tmp_path / "reported"), "-o", str(tmp_path / name)]) == 0
    return (tmp_path / name).read_text()


def top_line(samples):
    with Dashboard(live_feed(samples), size=(160, 30)) as dashboard:
        return dashboard.text().splitlines()[2]


def fleet_line(samples):
    fleet = Fleet({"a": live_feed(healthy()), "b": live_feed(samples)})
    with Dashboard(FleetScreen(fleet, Config()), size=(160, 30)) as dashboard:
        return dashboard.text().splitlines()[1]


def blind(name, status):
    return with_source(healthy(), name, Reading(1, status=status, detail="why", fix="how"))


UNKNOWN = {
    "one interval": (lambda: healthy([1, 2]), "too-short"),
    "a symptom at the end": (
        lambda: with_vm(healthy(), "threads", "db-1", [9], state="T"),
        "pending",
    ),
    "a symptom in one long interval": (
        lambda: with_vm(every_minute(healthy()), "threads", "db-1", [9], state="T"),
        "pending",
    ),
    "denied": (lambda: blind("diskstats", "denied"), "blind"),
    "stale": (lambda: blind("threads", "stale"), "blind"),
    "error": (lambda: blind("qmp", "error"), "blind"),
    "missing": (lambda: blind("netdev", "missing"), "blind"),
    "starting": (lambda: blind("diskstats", "starting"), "too-short"),
    "no libvirtd": (lambda: with_libvirt("missing", "it has no socket"), "blind"),
    "libvirt or its one QEMU hangs": (lambda: with_libvirt("stale", "no answer", ["a"]), "blind"),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_no_output_gives_an_all_clear(case, check, tmp_path):
    make, reason = UNKNOWN[case]
    code, text = check(make(), "--format", "json")
    assert (code, json.loads(text)["status"]) == (3, "unknown")
    assert json.loads(text)["reasons"][0]["reason"] == reason
    assert json.loads(text)["reasons"][0]["fix"]
    assert check(make())[1].startswith("VMTOP UNKNOWN - ")
    for text in (
        report(tmp_path, make()),
        report(tmp_path, make(), "report.html"),
        top_line(make()),
        fleet_line(make()),
    ):
        assert "No trouble" not in text
        assert "Cannot tell" in text or "Measuring" in text


@pytest.mark.parametrize(
    "make",
    [
        healthy,
        lambda: healthy(range(1, 5)),
        lambda: healthy(names=()),
        lambda: blind("ftrace", "denied"),
        lambda: blind("bpf", "missing"),
        lambda: blind("fdb", "missing"),
        lambda: with_source(healthy(), "diskstats", Reading(), [1, 2]),
        lambda: with_source(healthy(), "diskstats", Reading(1, status="stale"), [5]),
        lambda: with_vm(healthy(), "threads", "db-1", [4], state="T"),
        lambda: with_vm(healthy(), "qmp", "db-1", io=None),
        lambda: without_monitor(healthy(), *NAMES),
    ],
)
def test_a_healthy_host_is_ok(make, check, tmp_path):
    assert check(make())[0] == 0
    assert "No trouble was found" in report(tmp_path, make())
    assert "No trouble found on any host" in fleet_line(make())


def test_a_finding_counts_whatever_else_is_missing(check):
    stopped = with_vm(blind("diskstats", "denied"), "threads", "db-1", state="T")
    code, text = check(stopped, "--vm", "db-1", "--vm", "typo")
    assert (code, "diskstats denied" in text, "--vm typo" in text) == (2, True, True)


@pytest.mark.parametrize("options", [("--vm", "typo"), ("--vm", "web-*", "--vm", "typo")])
def test_every_pattern_must_match(check, options):
    code, text = check(healthy(), *options)
    assert (code, "no VM matches --vm typo" in text.splitlines()[0]) == (3, True)
    assert check(healthy(), "--vm", "web-*")[0] == 0


def test_a_vm_without_a_monitor_is_named_and_the_host_is_ok(check, tmp_path):
    samples = without_monitor(healthy(), "web-1")
    code, text = check(samples)
    assert (code, "unchecked: web-1" in text.splitlines()[0]) == (0, True)
    (vm,) = json.loads(check(samples, "--format", "json")[1])["unchecked_vms"]
    assert (vm["name"], "io-error" in vm["kinds"]) == ("web-1", True)
    for text in (top_line(samples), fleet_line(samples), report(tmp_path, samples)):
        assert ("No trouble" in text, "unchecked: web-1" in text) == (True, True)
    assert "web-1" not in check(samples, "--vm", "db-1")[1]


def test_a_red_figure_without_a_finding_is_explained(check, tmp_path):
    samples = with_io_pressure(healthy())
    code, text = check(samples)
    assert code == 0
    for each in (text, top_line(samples), fleet_line(samples), report(tmp_path, samples)):
        assert "but no rule sees harm: host PSI-IO 90" in each


def test_the_findings_view_gives_no_all_clear_once_the_agent_is_gone():
    table_screen = Dashboard(feed := live_feed(healthy()), Styles("dark"))
    table_screen.press("!")
    assert "No trouble found" in table_screen.text(80, 24)
    feed.live.report("the agent has ended")
    text = table_screen.text(80, 24)
    assert ("No trouble" in text, "Cannot tell" in text) == (False, True)


def test_a_source_that_was_blind_for_a_while_counts_after_it_is_back(check):
    reading = Reading(1, status="error", detail="why")
    code, text = check(with_source(healthy(range(1, 20)), "diskstats", reading, range(5, 10)))
    assert (code, "for 5s from 2027-01-15 08:00:05 UTC, diskstats error" in text) == (3, True)


def test_a_gap_counts_only_in_the_range(check):
    samples = healthy([*range(1, 10), *range(60, 70)])
    code, text = check(samples)
    assert (code, "no samples for 51s after 2027-01-15 08:00:09" in text) == (3, True)
    ranges = [("08:00:01", "08:00:08"), ("08:01:01", "08:01:09")]
    ranges += [("08:00:01", "08:00:40"), ("08:00:20", "08:01:09")]
    codes = [check(samples, "--begin", begin, "--end", end)[0] for begin, end in ranges]
    assert codes == [0, 0, 3, 3]


def test_an_agent_that_stood_still_leaves_a_gap(check):
    samples = healthy()
    samples[5:] = [replace(each, time_ns=each.time_ns + 60 * SECOND) for each in samples[5:]]
    assert check(samples)[0] == 3


@pytest.mark.parametrize(("start", "end"), [(0.2, 1), (0.2, 0.8), (0.01, 0.6)])
def test_a_damaged_recording_is_unknown(check, tmp_path, start, end):
    record(path := tmp_path / "damaged", healthy(range(1, 200)))
    data = bytearray(path.read_bytes())
    first, last = int(len(data) * start), int(len(data) * end)
    data[first:last] = bytes(last - first)
    path.write_bytes(data)
    code, text = check(path, "--format", "json")
    assert code == 3
    assert json.loads(text)["reasons"][0]["reason"] == "damaged"
    assert main(["report", str(path), "-o", str(tmp_path / "a.md")]) == 0
    assert "No trouble" not in (tmp_path / "a.md").read_text()


def test_a_last_record_that_is_half_written_is_no_damage(check, tmp_path):
    record(path := tmp_path / "torn", healthy())
    path.write_bytes(path.read_bytes()[:-20])
    assert check(path)[0] == 0


@pytest.mark.parametrize("name", ["idle-guests", "a-guest-computes", "a-guest-reads-flat-out"])
def test_real_healthy_guests_are_ok(check, name):
    assert check(RECORDINGS / f"{name}.started.vmtop")[0] == 0


def test_the_worst_host_gives_the_status_of_a_fleet(check, tmp_path):
    stopped = with_vm(healthy(names=["c"]), "threads", "c", state="T")
    hosts = {"a": healthy(), "b": healthy([1, 2], ["b"]), "c": stopped}
    for (host, samples), expected in zip(hosts.items(), (0, 3, 2), strict=True):
        os.makedirs(directory := directory_of(str(tmp_path / "fleet"), host))
        record(f"{directory}/1.vmtop", samples)
        assert check(tmp_path / "fleet")[0] == expected
    found = json.loads(check(tmp_path / "fleet", "--format", "json")[1])["hosts"]
    assert [(host, each["status"]) for host, each in found.items()] == [
        ("c", "critical"),
        ("b", "unknown"),
        ("a", "ok"),
    ]


@pytest.mark.parametrize("name", ["a|b=1", "a\nb|'c' 100% \\n $(id)"])
def test_a_name_is_never_performance_data_and_its_command_still_works(check, name):
    samples = healthy(names=[name])
    with_vm(with_vm(samples, "qmp", name, state="io-error"), "vms", name, manager="libvirt")
    code, text = check(samples)
    assert (code, text.count("|")) == (2, 1)
    assert text.splitlines()[0].endswith(" | findings=1 vms=1")
    (command,) = (line for line in text.splitlines() if "virsh" in line)
    script = f'virsh() {{ printf %s "$3"; }}\n{command}'
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout == name
    text = check(samples, "--format", "json")[1]
    assert ("|" in text, json.loads(text)["findings"][0]["victim"]) == (False, name)


def test_a_pipeline_in_a_command_is_no_performance_data(check):
    text = check(RECORDINGS / "a-device-hangs.running.vmtop")[1]
    assert text.count("|") == 1
    (command,) = (line for line in text.splitlines() if "dmesg" in line)
    script = f"dmesg() {{ seq 99; }}\n{command}"
    assert len(subprocess.run(["sh", "-c", script], capture_output=True).stdout.split()) == 30
