"""The Unicode glyphs of the screen, and their ASCII replacements."""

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
    "▁▂▃▄▅▆▇█·■…▼▲▸●─│╭╮╰╯━←→↑↓±×Δ◆░▒▓▏┤µ└▐▌", "_-~=+*%#.#~v^>*-|++++=<>^v~xd*:+%|+u`[]"
)


def to_ascii(text: str) -> str:
    """Other non-ASCII characters become question marks of the same width."""
    text = text.translate(_ASCII)
    return text if text.isascii() else "".join(c if c < "\x80" else "?" * cell_len(c) for c in text)
