"""Maps roles to Rich styles, for a theme and the terminal's capabilities."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Literal

from rich.color import Color, ColorSystem, blend_rgb
from rich.segment import Segment
from rich.style import Style

from vmtop.themes.glyphs import DENSITIES, to_ascii
from vmtop.themes.palettes import THEMES

Colours = Literal["rgb", "ansi", "none"]

SHADES = 8
_SOLID = str.maketrans(DENSITIES, DENSITIES[-1] * len(DENSITIES))


class Styles:
    """A theme's style for each role. A role is one or more of these words:

    - a colour of the palette, `bold`, `inverse` or `selected`
    - `heat:N`: step N of `SHADES` on the scale from ok to critical
    - `cpu:N`: shade N of a palette colour
    - `cpu/N`: like a shade, but its scale starts nearer to the background
    """

    def __init__(self, theme: str, colours: Colours = "rgb", ascii_only: bool = False) -> None:
        self.theme, self.colours, self.ascii_only = theme, colours, ascii_only
        self.palette = THEMES[theme].rgb if colours == "rgb" else THEMES[theme].ansi
        self._styles: dict[str, Style] = {}

    def with_theme(self, theme: str) -> "Styles":
        return Styles(theme, self.colours, self.ascii_only)

    def text(self, text: str) -> str:
        if self.ascii_only:
            return to_ascii(text)
        return text.translate(_SOLID) if self.colours == "rgb" and text[:1] in DENSITIES else text

    def segments(self, line: Iterable[tuple[str, str]]) -> list[Segment]:
        """As few as possible, because each costs an escape sequence."""
        segments: list[Segment] = []
        last_role = None
        for text, role in line:
            if text and (
                role == last_role or (text.isspace() and _same_when_blank(last_role, role))
            ):
                segments[-1] = Segment(segments[-1].text + self.text(text), segments[-1].style)
            elif text:
                segments.append(Segment(self.text(text), self.style(role)))
                last_role = role
        return segments

    def style(self, role: str) -> Style:
        if role not in self._styles:
            words = role.split()
            if self.colours != "rgb" and "selected" in words:  # A plain bar is most legible.
                words = ["inverse"]
            base = Style(color=self.palette.text, bgcolor=self.palette.background)
            parts = [base if self.colours == "rgb" else Style(), *map(self._word, words)]
            self._styles[role] = Style.combine(parts)
        return self._styles[role]

    def _word(self, word: str) -> Style:
        if word in ("bold", "inverse"):
            return Style(bold=True) if word == "bold" else Style(reverse=True)
        name, _, shade = word.replace("/", ":").partition(":")
        if self.colours == "rgb" and "/" in word:
            share = 0.2 + 0.8 * int(shade) / (SHADES - 1)
            return _blend(self.palette.background, getattr(self.palette, name), share)
        if self.colours == "rgb":
            return self._rgb(name, int(shade) / (SHADES - 1) if shade else None)
        if name == "heat":
            name = ("ok", "ok", "warning", "critical")[int(shade) * 4 // SHADES]
        if name == "faint" or (name == "dim" and self.theme != "high-contrast"):
            return Style(dim=True)
        if self.colours == "none":
            return Style(bold=name in ("warning", "critical") or None)
        return Style(color=getattr(self.palette, name))

    def _rgb(self, name: str, level: float | None) -> Style:
        palette = self.palette
        if name == "selected":
            return Style(bgcolor=palette.selected)
        if level is None:
            return Style(color=getattr(palette, name))
        if name != "heat":
            return _blend(palette.background, getattr(palette, name), 0.5 + level / 2)
        if level < 0.7:
            return _blend(palette.ok, palette.warning, (level / 0.7) ** 2)
        return _blend(palette.warning, palette.critical, (level - 0.7) / 0.3)


@functools.cache
def _same_when_blank(one: str | None, other: str) -> bool:
    if one is None or "inverse" in one + other:
        return False
    return ("selected" in one) == ("selected" in other)


def _blend(start: str, end: str, share: float) -> Style:
    ends = (Color.parse(each).get_truecolor() for each in (start, end))
    return Style(color=Color.from_triplet(blend_rgb(next(ends), next(ends), share)))


def colour_system(env: Mapping[str, str] = os.environ) -> ColorSystem:
    if env.get("COLORTERM") in ("truecolor", "24bit"):
        return ColorSystem.TRUECOLOR
    has_256 = env.get("TERM", "").endswith(("256color", "kitty"))
    return ColorSystem.EIGHT_BIT if has_256 else ColorSystem.STANDARD


def choose_styles(theme: str, ascii_only: bool, env: Mapping[str, str] = os.environ) -> Styles:
    term = env.get("TERM", "")
    colours: Colours = "ansi"
    if env.get("NO_COLOR") or re.fullmatch(r"dumb|vt\d+", term):
        colours = "none"
    elif colour_system(env) != ColorSystem.STANDARD:
        colours = "rgb"
    few_glyphs = re.fullmatch(r"dumb|linux|vt\d+", term) is not None
    return Styles(theme, colours, ascii_only or few_glyphs or not _locale_is_utf8(env))


def _locale_is_utf8(env: Mapping[str, str]) -> bool:
    ctype = env.get("LC_CTYPE")
    # Under the C locale, Python itself has put C.UTF-8 there (PEP 538).
    if ctype == "C.UTF-8" and sys.flags.utf8_mode and "PYTHONUTF8" not in env:
        ctype = None
    locale = env.get("LC_ALL") or ctype or env.get("LANG") or ""
    return "utf8" in locale.lower().replace("-", "")
