"""The shortened output shows the same as Textual's, by a terminal emulator's judgement."""

import pyte
from hypothesis import given
from hypothesis import strategies as st

from vmtop.tui.escapes import shortened

_STYLES = st.builds(
    "{}{}".format,
    st.sampled_from(["", "", "1;", "7;", "1;4;"]),
    st.sampled_from(["38;2;1;2;3;48;2;4;5;6", "38;2;9;9;9;48;2;4;5;6", "38;5;1;48;5;20", "31"]),
)
_PIECES = _STYLES.map("\x1b[{}m0m\x1b[0m".format)
_OTHERS = st.sampled_from(["plain", "\n", "\x1b[2;3H", "\n\x1b[1;9H", "\x1b[K", "\x1b[0m"])


def shown(output):
    screen = pyte.Screen(30, 40)
    pyte.Stream(screen).feed(f"{output}end")
    return [[screen.buffer[y][x] for x in range(30)] for y in range(40)]


@given(st.lists(_PIECES | _OTHERS, max_size=20).map("".join))
def test_every_cell_is_the_same(output):
    assert shown(shortened(output)) == shown(output)


def test_only_what_differs_is_set():
    pieces = ("38;5;1;48;5;0ma", "38;5;2;48;5;0mb", "1;38;5;2;48;5;0mc", "38;5;2;48;5;0md")
    output = "".join(f"\x1b[{piece}\x1b[0m" for piece in pieces)
    assert shortened(output) == "\x1b[38;5;1;48;5;0ma\x1b[38;5;2mb\x1b[1mc\x1b[22md\x1b[0m"
