import json

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.color import Color
from textual.strip import Strip

from tests.support.dashboard import Dashboard
from tests.support.judge import RECORDINGS
from tests.support.samples import incident, live_feed, probed_host, record, sample, steady_host
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.glyphs import to_ascii
from vmtop.themes.names import THEME_NAMES
from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles, choose_styles
from vmtop.tui.asciicast import Asciicast
from vmtop.tui.keys import ACTIONS
from vmtop.tui.tabs import VIEW_NAMES, VM_VIEWS

NAMES = ["db-1", "数据库-服务器-很长的名字-一二三", "x" * 300, "e\u0301\x1b[1m"]
QUITS_OR_WRITES = {*"qwsce", "f10", "ctrl+c"}


def dashboard(*samples, size=(80, 24)):
    return Dashboard(live_feed(samples), size=size)


def every_view(dashboard, vm=("db-1", "db-1")):
    state = dashboard.state
    for view in (*VIEW_NAMES, *VM_VIEWS):
        state.vm, state.vm_view = (vm, view) if view in VM_VIEWS else (None, "vm")
        state.view = state.view if state.vm else view
        yield view


@settings(max_examples=12)
@given(
    st.integers(1, 220),
    st.integers(1, 70),
    st.lists(st.sampled_from(sorted(ACTIONS.keys() - QUITS_OR_WRITES)), max_size=8),
    st.sampled_from([[], [sample(1)], [probed_host(tick, NAMES) for tick in (1, 2, 3)]]),
)
def test_any_keys_at_any_size_fill_the_screen_exactly(width, height, keys, samples):
    with dashboard(*samples, size=(width, height)) as shown:
        shown.press(*keys)
        shown.check_page(width, height)


def test_every_glyph_has_an_ascii_stand_in():
    shown = dashboard(*map(probed_host, (1, 2, 3)), size=(150, 34))
    texts = [shown.text() for _ in every_view(shown)]
    texts += [shown.press(*keys.split()) for keys in ("T", "?", "escape 2 o", "escape ctrl+p")]
    assert all(text.count("╭") == text.count("╯") for text in texts[:-3])
    for text in texts:
        assert to_ascii(text).count("?") == text.count("?")


@pytest.mark.parametrize("size", [(9, 4), (80, 24)])
def test_every_view_fills_the_screen_and_closes_its_borders(size):
    shown = dashboard(*(probed_host(tick, NAMES) for tick in (1, 2, 3)), size=size)
    for view in every_view(shown):
        shown.check_page(*size)
        text = shown.text()
        assert text.count("╭") == text.count("╯") or size < (80, 24), f"{view}\n{text}"


@pytest.mark.parametrize("size", [(80, 24), (160, 44)], ids=["80x24", "wide"])
def test_every_view_and_dialog_looks_as_saved(size, request):
    """After an intended change, run it with --save-fixtures and read the difference."""
    feed = Feed(FileRecording(str(RECORDINGS / "a-vm-saturates-a-store.running.vmtop")))
    feed.seek(feed.end_us)
    feed.settle()
    shown, frame = Dashboard(feed, size=size), feed.position.frame
    victim = frame.vm_of(frame.findings[0].victim)
    pages = {view: shown.text() for view in every_view(shown, (victim.key, victim.name))}
    pages |= {keys: shown.press(*keys.split()) for keys in ("2 o", "escape ?", "escape /")}
    text = "".join(f"== {name}\n{page}\n" for name, page in pages.items())
    saved = RECORDINGS.parent / "screens" / f"{size[0]}x{size[1]}.txt"
    if request.config.getoption("--save-fixtures"):
        saved.write_text(text)
    assert text == saved.read_text()


def test_wide_characters_keep_their_width_in_ascii():
    assert to_ascii("a数b") == "a??b"


cell = st.tuples(st.sampled_from(["ab", "a ", "bb", "数"]), st.sampled_from(["", "cpu", "inverse"]))
line = st.lists(cell, min_size=5, max_size=5)


def played(*pages):
    """By a real emulator."""
    screen, cast, styles = pyte.Screen(11, 2), Asciicast(10, 2), Styles("dark")
    for page in pages:
        for event in cast.page(0, [Strip(styles.segments(line)) for line in page]).splitlines():
            pyte.Stream(screen).feed(json.loads(event)[2])
    return [screen.buffer[y][x] for y in range(2) for x in range(10)]


@given(st.lists(st.tuples(line, line), min_size=2, max_size=4))
def test_a_casts_changes_show_what_a_fresh_page_does(pages):
    assert played(*pages) == played(pages[-1])


def contrast(*colours):
    def luminance(colour):
        channels = Color.parse(colour).get_truecolor().normalized
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    dark, light = sorted(map(luminance, colours))
    return (light + 0.05) / (dark + 0.05)


@pytest.mark.parametrize("name", THEME_NAMES)
def test_text_meets_wcag_contrast(name):
    colours = dict(vars(THEMES[name].rgb))
    background, selected, _ = (colours.pop(role) for role in ("background", "selected", "faint"))
    least = 7 if name == "high-contrast" else 4.5
    assert min(contrast(colour, background) for colour in colours.values()) >= least
    assert min(contrast(colour, selected) for colour in colours.values()) >= least - 0.5


@pytest.mark.parametrize(
    ("env", "colours", "ascii_only"),
    [
        ({"TERM": "xterm-256color", "LANG": "en_GB.UTF-8"}, "rgb", False),
        ({"TERM": "xterm", "LANG": "de_DE.utf8"}, "ansi", False),
        ({"TERM": "xterm", "COLORTERM": "truecolor", "LANG": "de_DE.ISO-8859-1"}, "rgb", True),
        (
            {"TERM": "xterm-256color", "NO_COLOR": "1", "LC_ALL": "C", "LANG": "C.UTF-8"},
            "none",
            True,
        ),
        ({"TERM": "xterm-256color", "NO_COLOR": ""}, "rgb", True),
    ],
)
def test_the_look_follows_the_terminal(env, colours, ascii_only):
    styles = choose_styles("dark", False, env)
    assert (styles.colours, styles.ascii_only) == (colours, ascii_only)


def test_a_recording_without_the_cores_says_so(tmp_path):
    record(tmp_path / "a.vmtop", incident(range(1, 5)))
    board = Dashboard(Feed(FileRecording(str(tmp_path / "a.vmtop"))))
    assert "It was not recorded" in board.press("7", "v")


def test_a_new_note_repaints_only_the_border_of_its_table(monkeypatch):
    screen = Dashboard(live_feed([steady_host(tick) for tick in (1, 2)]), size=(120, 40))
    table, drawn = screen.screen.query_one("#overview-disks"), []
    render_line = table.render_line
    monkeypatch.setattr(table, "render_line", lambda y: drawn.append(y) or render_line(y))
    monkeypatch.setattr("vmtop.tui.views.disks.totals", lambda _: "another note")
    assert " another note ─╯" in screen.text()
    assert drawn == []
