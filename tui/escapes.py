"""Shortens Textual's output, which sets and resets every attribute for each piece of text."""

import functools
import re

_RESET = "\x1b[0m"
_PIECE = re.compile(r"\x1b\[([\d;]+)m([^\x1b]*)\x1b\[0m")
_ONLY_MOVES = re.compile(r"\n?(?:\x1b\[\d+;\d+H)?").fullmatch
_COLOUR = r"8;(?:5;\d+|2;\d+;\d+;\d+)"
_STYLE = re.compile(rf"((?:\d;)*)(3{_COLOUR});(4{_COLOUR})")  # Effects, and the two colours.


@functools.lru_cache(maxsize=4096)
def _transition(old: str, new: str) -> str:
    was, now = _STYLE.fullmatch(old), _STYLE.fullmatch(new)
    if not (was and now):
        return f"{_RESET * bool(old)}\x1b[{new}m"
    if was[1] == now[1] or not was[1]:
        changes = [b.rstrip(";") for a, b in zip(was.groups(), now.groups(), strict=True) if a != b]
    elif (was[1], now[1]) == ("1;", ""):
        changes = ["22", *(now[part] for part in (2, 3) if was[part] != now[part])]
    else:
        changes = ["0", new]
    return f"\x1b[{';'.join(changes)}m" if changes else ""


def shortened(output: str) -> str:
    """Sets only what differs from the piece before. The terminal shows the same."""
    parts, written, style = _PIECE.split(output), list[str](), ""
    for between, own, text in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        if between and style and not _ONLY_MOVES(between):
            between, style = _RESET + between, ""
        written += between, _transition(style, own), text
        style = own
    return "".join(written) + _RESET * bool(style) + parts[-1]
