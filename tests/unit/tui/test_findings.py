import re

import pytest
from textual.events import MouseScrollDown

from tests.support.dashboard import Dashboard
from tests.support.incidents import CASES
from tests.support.judge import RECORDINGS
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording


def feed_at_the_end(name):
    feed = Feed(FileRecording(str(RECORDINGS / f"{name}.running.vmtop")))
    feed.seek(feed.end_us)
    feed.settle()
    return feed


def at_the_end(name):
    return Dashboard(feed_at_the_end(name))


def test_from_the_first_line_to_the_evidence_and_the_victim():
    table_screen = at_the_end("a-vm-saturates-a-store")
    text = table_screen.press()
    assert "db-1 waits" in "".join(text.splitlines()[:3])
    table = text.split("CPU%", 1)[1]  # Sorted by CPU, backup-3 would be first.
    assert table.index("db-1") < table.index("backup-3")
    text = table_screen.press("enter")
    assert "Evidence" in text
    assert table_screen.feed.player.position.frame.findings[0].command in text
    table_screen.press("enter")
    assert table_screen.state.vm[1] == "db-1"


@pytest.mark.parametrize(
    ("name", "chart"),
    [
        ("a-vm-saturates-a-store", "db-1 Await"),
        ("vms-overcommit-a-cpu", "api Steal%"),
        ("a-guest-takes-no-packets", "proxy Net/s"),
        ("a-guest-hammers-a-port", "legacy Exits/s"),
    ],
)
def test_the_first_chart_under_the_evidence_is_of_the_layer_that_suffers(name, chart):
    table_screen = at_the_end(name)
    table_screen.press("!")
    assert f"\n╭─ {chart} " in table_screen.text(80, 40)


def test_a_tap_that_drops_leads_the_overviews_links_and_its_loudest_neighbour_is_named():
    table_screen = at_the_end("a-guest-takes-no-packets")
    assert "tap0" in table_screen.press().split("DROP/s")[1].splitlines()[1]
    assert "crawler sends the most" in table_screen.press("!")


def test_a_block_map_without_writes_says_so():
    text = at_the_end("a-process-saturates-a-store").press("3", "v")
    assert ("No writes were seen." in text, "No reads" in text) == (True, False)


def test_a_healthy_host_says_so():
    assert "No trouble found" in at_the_end("idle-guests").press()


def test_victim_and_culprit_are_told_apart_in_words():
    text = at_the_end("a-vm-saturates-a-store").press()
    assert re.search(r"db-1 +victim .*\n.*backup-3 +culprit ", text)


def test_keys_copy_the_command_and_the_finding():
    dashboard = at_the_end("a-vm-saturates-a-store")
    (finding, *_) = dashboard.feed.position.frame.findings
    dashboard.press("y")
    assert dashboard.app.clipboard == finding.command
    dashboard.press("Y")
    assert dashboard.app.clipboard.startswith(f"{finding.summary}\n- {finding.facts[0]}")


def test_a_chart_has_a_scale_a_time_axis_and_the_findings_mark():
    text = at_the_end("a-vm-saturates-a-store").press("2")
    assert re.search(r"\d+ms┤", text)
    assert re.search(r"╰[^╯]*◆", text)
    assert re.search(r"╰─.*\d\d:\d\d.*╯", text)


def test_every_finding_fits_any_screen():
    dashboard = Dashboard(feed_at_the_end("idle-guests"), size=(30, 16))
    dashboard.press("!")
    for name in CASES:
        dashboard.screen.feed = feed_at_the_end(name)
        dashboard.check_page(30, 16)


def test_on_a_low_screen_the_undo_gives_way_to_the_evidence():
    screen = at_the_end("a-vm-saturates-a-store")
    row = screen.feed.player.position.frame.findings[0]
    row.command, row.undo = "do " * 70, "undo " * 40
    low = screen.press("!")
    assert row.facts[1][:40] in low
    assert low.count("do ") >= 69
    assert "undo undo" not in low
    assert "with the way to undo this" in low
    assert re.search(r"scrolls: 1-\d of \d ─╯", low)
    tall = screen.text(80, 40)
    assert "undo undo" in tall
    assert "scroll" not in tall


def test_evidence_that_does_not_fit_scrolls_by_keys_and_by_the_wheel():
    screen = at_the_end("a-vm-saturates-a-store")
    row = screen.feed.player.position.frame.findings[0]
    row.facts = tuple(f"Fact {number}." for number in range(30))
    assert "Fact 9." not in screen.press("!")
    assert "3-10 of 32" in screen.press("tab", "down", "down")
    assert "11-18 of 32" in screen.press("pagedown")
    assert "Fact 29." in screen.press("end")
    assert "Fact 0." in screen.press("home")
    evidence = screen.screen.query_one("#evidence")
    evidence.post_message(MouseScrollDown(evidence, 1, 1, 0, 1, 0, False, False, False))
    assert "3-10 of 32" in screen.text()
    assert "▸" in screen.press("tab")
