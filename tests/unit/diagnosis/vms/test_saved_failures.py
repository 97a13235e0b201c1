"""Replays real guests that died, hung or only seemed to. The recordings are anonymized."""

from pathlib import Path

import pytest

from tests.support.dashboard import Dashboard
from tests.support.saved_hosts import frames
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.styles import Styles

FIXTURES = Path(__file__).parents[3] / "fixtures/failures"


@pytest.mark.parametrize(
    ("name", "kinds", "ending"),
    [
        ("oom-kill", {"memory-oom-kill"}, ("oom-killed", "SIGKILL")),
        ("segfault", {"guest-died"}, ("crashed", "SIGSEGV")),
        ("orderly-end", set(), ("exited", "exit 0")),
        ("lockup", {"guest-locked-up"}, None),
        ("batch-job", set(), None),
        ("file-limit", {"guest-file-limit"}, None),
    ],
)
def test_a_real_failure(name, kinds, ending):
    """They were recorded on a busy host, so findings of other layers do not count."""
    replayed = frames(FIXTURES / f"{name}.vmtop")
    found = {row["kind"] for frame in replayed for row in frame["findings"]}
    assert {kind for kind in found if kind.startswith(("guest-", "memory-"))} == kinds
    ended = [(row["ending"], row["exit_status"]) for row in replayed[-1]["ended_vms"]]
    assert ended == ([ending] if ending else [])


def test_the_kernels_report_still_names_the_culprit():
    last = frames(FIXTURES / "oom-kill.vmtop")[-1]
    finding = last.row("findings", kind="memory-oom-kill")
    assert finding["victim"] == last.row("ended_vms")["name"]
    assert finding["summary"].endswith(f"limit of 160M, and {finding['culprit']} held 145M.")


def test_enter_on_a_death_leads_to_the_ended_vm():
    feed = Feed(FileRecording(str(FIXTURES / "oom-kill.vmtop")))
    feed.seek(2**60)
    feed.settle()
    dashboard = Dashboard(feed, Styles("dark"))
    assert "▸!anon-vm1 oom-killed" in dashboard.press("!", "enter")
