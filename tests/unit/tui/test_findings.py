import pytest

from tests.support.incidents import CASES
from tests.support.judge import RECORDINGS
from tests.support.samples import text_of
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.styles import Styles
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.drawing.lines import width_of


def at_the_end(name):
    feed = Feed(FileRecording(str(RECORDINGS / f"{name}.running.vmtop")))
    feed.seek(feed.end_us)
    feed.settle()
    return Dashboard(feed, Styles("dark"))


def press(table_screen, *keys):
    for key in keys:
        table_screen.draw(80, 24)
        table_screen.press(key)
    return text_of(table_screen.draw(80, 24))


def test_from_the_first_line_to_the_evidence_and_the_victim():
    table_screen = at_the_end("a-vm-saturates-a-store")
    text = press(table_screen)
    assert "db-1 waits" in "".join(text.splitlines()[:3])
    table = text.split("CPU%", 1)[1]  # Sorted by CPU, backup-3 would be first.
    assert table.index("db-1") < table.index("backup-3")
    text = press(table_screen, "enter")
    assert "Evidence" in text
    assert table_screen.feed.player.position.frame.findings[0].command in text
    press(table_screen, "enter")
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
    press(table_screen, "!")
    assert f"\n╭─ {chart} " in text_of(table_screen.draw(80, 40))


def test_a_tap_that_drops_leads_the_overviews_links_and_its_loudest_neighbour_is_named():
    table_screen = at_the_end("a-guest-takes-no-packets")
    assert "tap0" in press(table_screen).split("DROP/s")[1].splitlines()[1]
    assert "crawler sends the most" in press(table_screen, "!")


def test_a_block_map_without_writes_says_so():
    text = press(at_the_end("a-process-saturates-a-store"), "3", "v")
    assert ("No writes were seen." in text, "No reads" in text) == (True, False)


def test_a_healthy_host_says_so():
    assert "No trouble found" in press(at_the_end("idle-guests"))


@pytest.mark.parametrize("name", CASES)
def test_every_finding_fits_any_screen(name):
    table_screen = at_the_end(name)
    for keys in ((), ("!",)):
        press(table_screen, *keys)
        for width, height in ((80, 24), (200, 60), (30, 9), (5, 3)):
            assert [width_of(line) for line in table_screen.draw(width, height)] == [width] * height
