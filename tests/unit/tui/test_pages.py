import itertools

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.color import Color

from tests.support.samples import live_feed, probed_host, sample
from vmtop.themes.glyphs import to_ascii
from vmtop.themes.names import THEME_NAMES
from vmtop.themes.palettes import THEMES
from vmtop.themes.styles import Styles, choose_styles
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.keys import ACTIONS
from vmtop.tui.painter import Painter
from vmtop.tui.tabs import VIEW_NAMES, VM_VIEWS
from vmtop.tui.drawing.lines import width_of

NAMES = ["db-1", "数据库-服务器-很长的名字-一二三", "x" * 300, "e\u0301\x1b[1m"]
VIEWS = [*"1234567890", "3 v", "5 v", "5 V", "6 v", "0 v", "T", "1 enter", "1 enter v", "?", "? G"]


def dashboard(*samples):
    return Dashboard(live_feed(samples), Styles("dark"))


def page_of(table_screen, keys, size):
    for key in keys:
        table_screen.draw(*size)
        table_screen.press(key)
    return table_screen.draw(*size)


@settings(max_examples=300)
@given(
    st.integers(1, 220),
    st.integers(1, 70),
    st.lists(st.sampled_from(sorted(ACTIONS.keys() - set("wsce"))), max_size=6),
    st.sampled_from([[], [sample(1)], [probed_host(tick, NAMES) for tick in (1, 2, 3)]]),
)
def test_any_keys_at_any_size_fill_the_screen_exactly(width, height, keys, samples):
    page = page_of(dashboard(*samples), keys, (width, height))
    assert [width_of(line) for line in page] == [width] * height
    assert all(text.isprintable() for line in page for text, _ in line)


@pytest.mark.parametrize("keys", VIEWS)
def test_every_glyph_has_an_ascii_stand_in(keys):
    page = page_of(dashboard(*map(probed_host, (1, 2, 3))), keys.split(), (160, 48))
    text = "".join(text for line in page for text, _ in line)
    assert to_ascii(text).count("?") == text.count("?")
    assert to_ascii(text).isascii()


@settings(max_examples=25)
@given(st.integers(1, 220), st.integers(1, 70))
def test_every_view_fills_any_screen_exactly(width, height):
    table_screen = dashboard(*(probed_host(tick, NAMES) for tick in (1, 2, 3)))
    for view in (*VIEW_NAMES, *VM_VIEWS):
        state = table_screen.state
        state.vm, state.vm_view = (("db-1", "db-1"), view) if view in VM_VIEWS else (None, "vm")
        state.view = state.view if state.vm else view
        assert [width_of(line) for line in table_screen.draw(width, height)] == [width] * height, (
            view
        )


def test_wide_characters_keep_their_width_in_ascii():
    assert to_ascii("a数b") == "a??b"


cell = st.tuples(
    st.sampled_from(["ab", "a ", "  ", "bb", "数"]),
    st.sampled_from(["", "cpu", "cpu bold", "faint", "dim selected", "inverse"]),
)
line = st.lists(cell, min_size=5, max_size=5).map(
    lambda cells: [
        ("".join(text for text, _ in run), role)
        for role, run in itertools.groupby(cells, key=lambda cell: cell[1])
    ]
)


def shown(colours, *pages):
    """By a real emulator. A blank has no colour of its own unless it is reversed."""
    screen, painter, old = pyte.Screen(11, 2), Painter(Styles("dark", colours)), [[], []]
    for page in pages:
        pyte.Stream(screen).feed(painter.paint(old, page))
        old = page
    cells = (screen.buffer[y][x] for y in range(2) for x in range(10))
    return [(c.bg, "blank") if c.data == " " and not c.reverse else c for c in cells]


@given(st.lists(st.tuples(line, line), min_size=2, max_size=4), st.sampled_from(["rgb", "ansi"]))
def test_repaints_show_what_a_fresh_paint_does(pages, colours):
    assert shown(colours, *pages) == shown(colours, pages[-1])


def test_a_repaint_sends_only_what_differs():
    old, new = ([[("db-1", "bold"), (f"   1{digit}0 ms", "")]] for digit in "23")
    assert Painter(Styles("dark", "none")).paint(old, new) == "\x1b[1;9H\x1b[0m3\x1b[0m"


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
