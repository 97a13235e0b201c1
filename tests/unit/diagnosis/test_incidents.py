"""The recordings of the lab's real incidents. `python -m benchmarks.incidents` makes them anew."""

import subprocess

import pytest

from tests.support.incidents import CASES
from tests.support.judge import RECORDINGS, STARTS, judge
from vmtop.cli.main import main
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording

INCIDENTS = [name for name, (_, expected) in CASES.items() if expected.kind]


def frames(path):
    return list(Excerpt(FileRecording(str(path))).frames())


def running(name):
    return RECORDINGS / f"{name}.running.vmtop"


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("name", CASES)
def test_the_first_finding_is_right_in_time_and_stays(name, start):
    assert judge(name, start).mistake == ""


@pytest.mark.parametrize("name", INCIDENTS)
def test_one_cause_gives_one_finding_with_evidence_and_a_command(name):
    (finding,) = frames(running(name))[-1].findings
    assert finding.victim in finding.summary
    assert finding.facts
    assert subprocess.run(["sh", "-n", "-c", finding.command]).returncode == 0


@pytest.mark.parametrize("name", INCIDENTS)
def test_the_answer_does_not_depend_on_names(name, tmp_path):
    assert main(["cut", str(running(name)), "-o", str(tmp_path / "a"), "--anonymize"]) == 0
    real, masked = frames(running(name))[-1], frames(tmp_path / "a")[-1]
    names = {vm.pid: vm.name for vm in real.vms}
    (victim,) = (names[vm.pid] for vm in masked.vms if vm.name == masked.findings[0].victim)
    assert victim != masked.findings[0].victim
    assert (masked.findings[0].kind, victim) == CASES[name][1][:2]


def test_a_seek_gives_the_findings_that_playing_does():
    recording = FileRecording(str(running("encryption-takes-a-core")))
    played = [(entry.time_us, frame.findings) for entry, frame in Excerpt(recording).read()]
    assert played[-1][1]
    for time_us, findings in played[1:]:
        feed = Feed(recording)
        feed.seek(time_us)
        feed.settle()
        assert feed.player.position.frame.findings == findings
