"""`check` with a real agent, on made-up hosts."""

import contextlib
import os
import signal

import psutil
import pytest

from tests.support.core import TIMEOUT_S, VMTOP
from tests.support.fake_host import FakeHost
from tests.support.live_check import QUICK, outcome, start
from vmtop.cli import live
from vmtop.cli.main import main
from vmtop.export.review import Review


def test_it_looks_long_enough_unless_told_otherwise(lab):
    healthy, sick = FakeHost(lab.path("-healthy")), FakeHost(lab.path("-sick"))
    healthy.qemu(10, "db")
    sick.qemu(10, "db", state="T")
    brief = start(lab, "--root", sick.root, "-n", 1)
    patient = start(lab, "--root", sick.root)
    well = start(lab, "--root", healthy.root, "-n", 16)
    assert [outcome(each)[0] for each in (brief, patient)] == [3, 2]
    code, found = outcome(well)
    assert (code, [vm["name"] for vm in found["unchecked_vms"]]) == (0, ["db"])


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGKILL, "has exited"), (signal.SIGSTOP, "sent no sample")]
)
def test_an_agent_that_ends_or_stops_half_way_is_unknown(host, monkeypatch, capfd, number, words):
    agents, take = [], Review.take

    def take_and_signal(review, time_us, frame):
        take(review, time_us, frame)
        if not agents:
            agents.extend(p for p in psutil.Process().children() if "agent" in p.cmdline())
            agents[0].send_signal(number)

    monkeypatch.setattr(Review, "take", take_and_signal)
    monkeypatch.setattr(live, "SILENCE_S", 0.1 if number == signal.SIGSTOP else TIMEOUT_S)
    code = main(["check", "--root", str(host.root), *QUICK])
    with contextlib.suppress(psutil.NoSuchProcess):
        agents[0].kill()
    assert (code, words in capfd.readouterr().out) == (3, True)


def test_a_process_that_cannot_be_read_may_be_a_vm(lab, host):
    host.qemu(10, "db")
    host.write("proc/10/stat", "10 (qemu")
    code, found = outcome(start(lab, "--root", host.root, "-n", 1))
    assert (code, "cannot read process 10" in found["error"]) == (3, True)


@pytest.mark.parametrize(("instances", "hides"), [(1, False), (2, True)])
def test_in_a_pid_namespace_kvm_tells_whether_all_vms_are_seen(lab, host, instances, hides):
    host.qemu(10, "db")
    (host.root / "proc/1/ns").mkdir()
    (host.root / "proc/1/ns/pid").symlink_to("pid:[4026532200]")
    for number in range(instances):
        host.write(f"sys/kernel/debug/kvm/{7000 + number}-10/exits", "0")
    _, found = outcome(start(lab, "--root", host.root, "-n", 1))
    assert ("hides 1 of KVM's VMs" in found["error"]) == hides
    assert any("pid namespace" in row["lacks"] for row in found["unchecked"])


def test_the_status_holds_when_nobody_reads_the_output(lab):
    reader, writer = os.pipe()
    os.close(reader)
    process = lab.spawn(*VMTOP, "check", "--from", "/no/such/file", stdout=writer)
    os.close(writer)
    assert process.wait(TIMEOUT_S) == 3
