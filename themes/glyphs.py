"""The screen is drawn in Unicode. For a terminal without it, each glyph has a stand-in."""

from rich.cells import cell_len

BARS = "▁▂▃▄▅▆▇█"
DENSITIES = "░▒▓█"  # With enough colours, all are drawn solid.
GAP = "·"  # In a chart: unknown.
FILLED, EMPTY = "■", "·"
ELLIPSIS = "…"
FALLING, RISING = "▼", "▲"
CURSOR = "▸"
PLAYED, TO_PLAY, PLAYHEAD, EVENT, NOTE, BREAK = "━", "─", "●", "◆", "▼", "×"

_ASCII = str.maketrans(
    "▁▂▃▄▅▆▇█·■…▼▲▸●─│╭╮╰╯━←→↑↓±×Δ◆░▒▓▏┤µ└", "_-~=+*%#.#~v^>*-|++++=<>^v~xd*:+%|+u`"
)


def to_ascii(text: str) -> str:
    """Whatever else is not ASCII keeps its width, as question marks."""
    text = text.translate(_ASCII)
    return text if text.isascii() else "".join(c if c < "\x80" else "?" * cell_len(c) for c in text)
