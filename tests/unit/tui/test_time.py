"""The keys that move through time, and those that make files."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pyte
import pytest

from tests.support.core import wait_for
from tests.support.dashboard import Dashboard
from tests.support.samples import incident, live_feed, record, steady_host
from vmtop.cli.main import main
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.sample.wire.tree import Flattener
from vmtop.themes.styles import Styles
from vmtop.tui.tabs import VIEW_NAMES, VM_VIEWS
from vmtop.tui.views.registry import GONE, VIEWS


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("in", incident(range(1, 61)))


def replay():
    table_screen = Dashboard(Feed(FileRecording("in")), Styles("dark"))
    table_screen.feed.toggle_pause()
    return table_screen


def live(ticks=60):
    return Dashboard(live_feed(incident(range(1, ticks + 1))), Styles("dark"))


def press(table_screen, *keys, size=(80, 24)):
    table_screen.page(*size)
    for key in keys:
        table_screen.feed.settle()
        table_screen.send(key)
    table_screen.feed.settle()
    return table_screen.text()


def clock(text):
    return re.search(r"\d\d:(\d\d:\d\d) UTC", text)[1]


def until(table_screen, words):
    wait_for(lambda: table_screen.work() is not None and words in press(table_screen), words)


def test_the_command_line_knows_every_view():
    assert tuple(VIEWS) == (*VIEW_NAMES, *VM_VIEWS, GONE)


@pytest.mark.parametrize("keys", [*"1234567", "1 enter"])
def test_every_view_of_a_replay_is_the_one_seen_live(keys):
    was = press(live(50), *keys.split(), size=(120, 40)).splitlines()
    now = press(replay(), "b", *"08:00:50", "enter", *keys.split(), size=(120, 41)).splitlines()
    assert now[1:-2] == was[1:-1]


def test_rewinding_while_collection_goes_on():
    table_screen = live()
    text = press(table_screen, "T", "T", "T", "t")
    assert (clock(text), "PAUSED 2s ago" in text) == ("00:58", True)
    table_screen.feed.live.take(Flattener()(incident([61])[0]))
    assert "PAUSED 3s ago" in press(table_screen)
    assert re.search("LIVE .* 08:01:01", press(table_screen, "L"))
    assert "This is now" in press(table_screen, "t")


def test_playing_from_the_past_ends_at_now():
    table_screen = live()
    assert "▸ 64x 5s ago" in press(table_screen, "b", *"-5s", "enter", *"]]]]]]]", " ")
    until(table_screen, "LIVE")


def test_events_are_on_the_timeline_and_can_be_reached():
    table_screen = replay()
    assert re.search(r"2027-01-15 08:00:02 ●─+◆─+◆─+ 08:01:00 UTC", press(table_screen))
    assert "08:00:20 web-2 ended" in press(table_screen, "n")
    assert clock(press(table_screen, "n")) == "00:45"
    assert "No later event" in press(table_screen, "n")
    assert clock(press(table_screen, "N")) == "00:20"
    assert re.search(r"08:00:45 +vm-started +batch +batch started", press(table_screen, "8"))
    assert clock(press(table_screen, "enter")) == "00:45"


@pytest.mark.parametrize(
    ("typed", "time", "words"),
    [
        ("+30s", "00:32", ""),
        ("2027-01-15T09:00:40+01:00", "00:40", ""),
        ("09:30", "01:00", "09:30 is after the last sample"),
        ("-1h", "00:02", "before the first sample"),
        ("noon", "00:02", '"noon" is not a time'),
    ],
)
def test_going_to_a_time(typed, time, words):
    text = press(replay(), "b", *typed, "enter")
    assert (clock(text), words in text) == (time, True)


def test_a_note_is_saved_in_the_file():
    press(replay(), "t", "a", *"[b]paged", "enter")
    assert "▼ 08:00:03 [b]paged" in press(replay(), "n")


def test_a_note_that_cannot_be_saved_says_so_and_still_shows():
    table_screen = replay()
    Path("in").unlink()
    assert "The note is not saved" in press(table_screen, "a", *"paged", "enter")
    assert "paged" in press(table_screen, "8")


def test_saving_the_history_keeps_recording():
    table_screen = live()
    press(table_screen, "a", *"before", "enter")
    assert "● rec" in press(table_screen, "w")
    table_screen.feed.live.take(Flattener()(incident([61])[0]))
    press(table_screen, "W")
    until(table_screen, "Saved vmtop-hv-9-")
    (path,) = Path().glob("*.vmtop")
    assert path.stat().st_mode & 0o777 == 0o600
    assert [f.sample for f in Excerpt(FileRecording(str(path))).frames()] == incident(range(1, 62))
    assert "before" in press(Dashboard(Feed(FileRecording(str(path))), Styles("dark")), "8")


def svg_words(path):
    return "".join(ElementTree.parse(path).getroot().itertext())


def test_screenshots_keep_names_as_text_and_never_share_a_file():
    table_screen = Dashboard(
        live_feed(steady_host(t, ["<b>&\x1b"]) for t in (1, 2)), Styles("dark", "none")
    )
    press(table_screen, "s", "s")
    assert [line[:6] for line in table_screen.capture.finish()] == ["saved "] * 2
    assert ["<b>&\\x1b" in svg_words(path) for path in Path().glob("*.svg")] == [True, True]


def play(path):
    """The header, the markers, and the screen after each event."""
    header, *events = map(json.loads, Path(path).read_text().splitlines())
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    screen = pyte.Screen(header["width"], header["height"])
    stream, screens = pyte.Stream(screen), []
    for time_s, code, data in events:
        if code == "o":
            stream.feed(data)
            screens.append((time_s, "\n".join(screen.display)))
    return header, [(time_s, data) for time_s, code, data in events if code == "m"], screens


def test_a_cast_holds_just_what_the_user_did():
    table_screen = replay()
    press(table_screen, "2", "K", "c")
    shown = press(table_screen, "3", "t")
    press(table_screen, "c", "4")
    table_screen.capture.finish()
    texts = [text for _, text in play(*Path().glob("*.cast"))[2]]
    assert texts[-1] == shown
    assert shown.rstrip().endswith("c 3 t")
    assert not any("VXLAN" in text for text in texts)


def test_casting_a_recording():
    options = "--view vms --size 100x30 --theme light --begin 08:00:10 --end 08:00:50 --speed 4"
    assert main(["cast", "in", "-o", "out.cast", *options.split()]) == 0
    header, markers, screens = play("out.cast")
    assert (header["version"], header["width"], header["height"]) == (2, 100, 30)
    assert {(2.5, "web-2 ended"), (8.75, "batch started")} <= set(markers)
    assert [(t, clock(text)) for t, text in screens[:41:20]] == [
        (0, "00:10"),
        (5, "00:30"),
        (10, "00:50"),
    ]
    expected = press(replay(), "2", "b", *"08:00:50", "enter", size=(100, 30))
    assert screens[-1][1].splitlines()[1:-1] == expected.splitlines()[1:-1]
    assert "48;2;251;251;249" in Path("out.cast").read_text()


def test_a_still_of_one_vm(capsys):
    assert main(["cast", "in", "-o", "a.SVG", "--at", "08:00:15", "--open", "web-2"]) == 0
    assert re.search("08:00:15.*web-2running", svg_words("a.SVG").replace("\n", ""))
    assert main(["cast", "in", "-o", "b.svg", "--open", "web-2"]) == 1
    assert capsys.readouterr().err == "vmtop: no VM is called web-2 at that time\n"
    assert not Path("b.svg").exists()
