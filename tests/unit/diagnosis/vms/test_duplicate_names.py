"""Two VMs with one name, and a VM with the name of a program."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import samples
from tests.support.core import vmtop
from vmtop.export.prometheus import Exposition
from vmtop.sample.trace import RunqTrace, Trace, VmWaits
from vmtop.sample.vms import Processes, Vms

INNOCENT, GREEDY, VICTIM = "100@1", "101@1", "102@1"
NOVA = [
    {"manager": "nova", "id": f"instance-0000000{n}", "project": project}
    for n, project in enumerate(("finance", "lab", "shop"))
]
LIBVIRT = [{"manager": "libvirt", "uuid": f"0000000{n}-aaaa"} for n in range(3)]


def host(tick, names, facts=({}, {}, {}), hog=None):
    """The third VM waits for a CPU, which the second VM has, or else the program `hog`."""
    keys = (INNOCENT, GREEDY, VICTIM)
    base = samples.busy_host(tick, dict.fromkeys(keys, tick * 0.1))
    known = base.sources["vms"].data.vms
    vms = {k: replace(known[k], name=n, **f) for k, n, f in zip(keys, names, facts, strict=True)}
    threads = {k: samples.process(tick * 0.3, tick * 0.6 * (k == VICTIM)) for k in keys}
    held_ns, ns = tick * 6 * 10**8, tick * samples.SECOND
    latencies = samples.Latencies({samples.bucket_of(2000): tick * 300}, 2000, False)
    waits = VmWaits(latencies, *(({}, {hog: held_ns}) if hog else ({GREEDY: held_ns}, {})))
    bpf = Trace(None, None, RunqTrace(ns, ns, 0, {VICTIM: waits}))
    more = samples.sample(tick, vms=Vms(vms), threads=Processes(threads), bpf=bpf)
    return replace(base, sources=base.sources | more.sources)


@pytest.fixture
def recording(tmp_path):
    def make(*arguments, **options):
        path = tmp_path / "namesakes.vmtop"
        frames = samples.record(path, [host(t, *arguments, **options) for t in range(1, 10)])
        return path, frames[-1]

    return make


def dumped(path, *arguments):
    done = vmtop("dump", *arguments, "--from", path)
    assert done.returncode == 0, done.stderr
    return done.stdout


def last_json(path, *arguments):
    return json.loads(dumped(path, *arguments, "--format", "json").splitlines()[-1])


@pytest.mark.parametrize(
    ("facts", "labels", "command"),
    [
        (NOVA, ("web@shop", "web@lab"), "--domain instance-00000001 "),
        (LIBVIRT, ("web@pid102", "web@pid101"), "--domain 00000001-aaaa "),
        ([{"id": str(n)} for n in (7, 8, 9)], ("web@9", "web@8"), "/proc/101/"),
        ([{}] * 3, ("web@pid102", "web@pid101"), "/proc/101/"),
    ],
)
def test_the_finding_and_its_command_name_the_right_ones(recording, facts, labels, command):
    path, _ = recording(["web"] * 3, facts)
    frame = last_json(path, "findings", "vms")
    (finding,) = frame["findings"]
    assert command in finding["command"]
    assert [vm["pid"] for vm in frame["vms"] if vm["finding"]] == [102]
    assert finding["summary"].startswith(
        f"{labels[0]} waits for a CPU 60% of the time. {labels[1]} "
    )
    assert (finding["victim"], finding["victim_key"]) == ("web", VICTIM)
    assert (finding["culprit"], finding["culprit_key"]) == ("web", GREEDY)


def test_a_program_is_not_taken_for_the_vm_that_has_its_name(recording):
    path, _ = recording(["backup", "db", "web"], NOVA, hog="backup")
    (finding,) = last_json(path, "findings")["findings"]
    assert finding["command"].endswith("-C backup")
    assert (finding["culprit"], finding["culprit_key"]) == ("backup", None)


def test_every_output_tells_them_apart(recording, tmp_path):
    path, frame = recording(["web"] * 3, NOVA)
    labels = ("web@finance", "web@lab", "web@shop")
    vmtop("report", path, "-o", report := tmp_path / "report.md")
    vmtop("cast", path, "-o", screen := tmp_path / "screen.svg")
    for text in (dumped(path, "vm_disks"), screen.read_text()):
        assert [label for label in labels if label not in text] == []
    assert "web@shop waits" in report.read_text().replace("\\", "")
    assert "web@shop waits" in vmtop("check", "--from", path).stdout
    rows = list(csv.DictReader(io.StringIO(dumped(path, "vm_disks", "--format", "csv"))))
    assert {(row["vm"], row["vm_key"]) for row in rows} == {
        ("web", key) for key in (INNOCENT, GREEDY, VICTIM)
    }
    (exposition := Exposition()).add_frame(frame)
    (finding,) = next(m for m in exposition.metrics() if m.name == "vmtop_finding").samples
    assert (finding.labels["victim"], finding.labels["culprit"]) == ("web (102)", "web (101)")


def test_a_label_or_a_key_chooses_one_and_the_name_all(recording, tmp_path):
    path, _ = recording(["web"] * 3, NOVA)
    for pattern, pids in {"web": {100, 101, 102}, "web@lab": {101}, VICTIM: {102}}.items():
        assert {vm["pid"] for vm in last_json(path, "vms", "--vm", pattern)["vms"]} == pids
    done = vmtop("cast", path, "--open", "web", "-o", tmp_path / "screen.svg")
    assert "3 VMs are called web; name one of web@finance" in done.stderr


def test_anonymizing_keeps_them_apart_and_leaks_no_label(recording, tmp_path):
    path, _ = recording(["payroll"] * 3, NOVA)
    vmtop("cut", path, "--anonymize", "-o", cut := tmp_path / "cut.vmtop")
    text = dumped(cut, "findings", "events", "vms")
    assert "waits for a CPU" in text
    assert not any(word in text for word in ("payroll", "finance", "shop"))


@given(st.lists(st.sampled_from(["a", "a@x", "a@pid100", "a@pid101", "b"]), min_size=3, max_size=3))
def test_labels_never_collide(names):
    facts = [{"project": project} for project in ("x", "y", None)]
    frame = samples.last_frame(host(1, names, facts))
    assert len({str(vm.name) for vm in frame.vms}) == 3
