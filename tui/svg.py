"""Renders a page as SVG. Blocks and borders are drawn as shapes, so any font works."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rich.cells import cell_len
from rich.color import Color, blend_rgb
from rich.color_triplet import ColorTriplet
from rich.segment import Segment
from rich.style import Style

from vmtop.themes.glyphs import BARS, FILLED
from vmtop.themes.palettes import THEMES, Palette
from vmtop.themes.styles import Styles
from vmtop.tui.page import Page

CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 18, 10
_FONT = "'DejaVu Sans Mono',Menlo,Consolas,monospace"
_STROKES = {
    "│": "m4.5 0v18",
    "▏": "m1 0v18",
    "┤": "m4.5 0v18m0-8.5h-4.5",
    "└": "m4.5 0v9.5h4.5",
    "╭": "m4.5 18v-4.5q0-4 4.5-4",
    "╮": "m4.5 18v-4.5q0-4-4.5-4",
    "╰": "m4.5 0v5.5q0 4 4.5 4",
    "╯": "m4.5 0v5.5q0 4-4.5 4",
}
_SHAPES = frozenset((*BARS, *_STROKES, FILLED, "─", "━", " "))


def _colours(style: Style, palette: Palette) -> tuple[str, str]:
    def rgb(colour: Color | None, default: str) -> ColorTriplet:
        return (Color.parse(default) if not colour or colour.is_default else colour).get_truecolor()

    foreground, background = rgb(style.color, palette.text), rgb(style.bgcolor, palette.background)
    if style.dim:
        foreground = blend_rgb(foreground, background, 0.45)
    return (background.hex, foreground.hex) if style.reverse else (foreground.hex, background.hex)


def _rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def _shape(glyph: str, count: int, x: int, y: int, foreground: str) -> str:
    width = count * CELL_WIDTH
    if glyph in BARS:
        height = round(CELL_HEIGHT * (BARS.index(glyph) + 1) / len(BARS))
        return _rectangle(x, y + CELL_HEIGHT - height, width, height, foreground)
    if glyph in "─━":
        thickness = 1 if glyph == "─" else 3
        return _rectangle(x, y + 9.5 - thickness / 2, width, thickness, foreground)
    lefts = range(x, x + width, CELL_WIDTH)
    if glyph == FILLED:
        path = "".join(f"M{left + 1} {y + 5}h7v9h-7z" for left in lefts)
        return f'<path d="{path}" fill="{foreground}"/>'
    path = "".join(f"M{left} {y}{_STROKES[glyph]}" for left in lefts)
    return f'<path d="{path}" fill="none" stroke="{foreground}"/>'


def draw_line(segments: Iterable[Segment], y: int, palette: Palette) -> Iterator[str]:
    x = 0
    for text, style, _ in segments:
        foreground, background = _colours(style or Style(), palette)
        if background != palette.background:
            yield _rectangle(x, y, cell_len(text) * CELL_WIDTH, CELL_HEIGHT, background)
        for glyph, run in itertools.groupby(text, lambda c: c if c in _SHAPES else ""):
            word = "".join(run)
            width = cell_len(word) * CELL_WIDTH
            if not glyph:
                weight = ' font-weight="bold"' if style and style.bold else ""
                place = f'x="{x}" y="{y + 14}" textLength="{width}"'
                yield f'<text {place} fill="{foreground}"{weight}>{escape(word)}</text>'
            elif glyph != " ":
                yield _shape(glyph, len(word), x, y, foreground)
            x += width


def frame_svg(body: str, columns: int, rows: int, palette: Palette) -> str:
    width, height = columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{_FONT}" font-size="15">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="{palette.background}"/>\n'
        f'<g transform="translate({MARGIN} {MARGIN})">\n{body}\n</g>\n</svg>\n'
    )


def draw_svg(lines: Sequence[Sequence[Segment]], palette: Palette) -> str:
    columns = max(map(Segment.get_line_length, map(list, lines)), default=0)
    body = ("".join(draw_line(line, y * CELL_HEIGHT, palette)) for y, line in enumerate(lines))
    return frame_svg("\n".join(body), columns, len(lines), palette)


def draw_page(page: Page, styles: Styles) -> str:
    """Where the terminal's default colours show, the picture has those of the theme."""
    return draw_svg([list(strip.simplify()) for strip in page], THEMES[styles.theme].rgb)
