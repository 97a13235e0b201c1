"""Pages as asciicast v2, the format that asciinema plays."""

import functools
import json

from rich.style import Style

from vmtop.themes.look import Look
from vmtop.tui.widgets.lines import Block, Line, width_of

_BEGIN, _END = "\x1b[?25l\x1b[?7l", "\x1b[0m\x1b[?7h\x1b[?25h"


@functools.lru_cache(maxsize=1024)
def _sgr(style: Style) -> str:
    codes = [
        "0",
        *(
            code
            for code, on in zip("127", (style.bold, style.dim, style.reverse), strict=True)
            if on
        ),
    ]
    codes += style.color.get_ansi_codes(foreground=True) if style.color else ()
    codes += style.bgcolor.get_ansi_codes(foreground=False) if style.bgcolor else ()
    return f"\x1b[{';'.join(codes)}m"


def _paint(old: Line, new: Line, row: int, look: Look) -> str:
    """From the first span that differs."""
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    parts, last = [f"\x1b[{row + 1};{width_of(new[:same]) + 1}H"], ""
    for text, role in new[same:]:
        if text:
            codes = _sgr(look.style(role))
            parts.append((codes if codes != last else "") + look.text(text))
            last = codes
    return "".join(parts)


class Asciicast:
    """Each method returns the lines to append to the file."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._page: Block = []
        self._look: Look | None = None

    def header(self, title: str, timestamp_s: int) -> bytes:
        width, height = self._size
        header = {"version": 2, "width": width, "height": height, "timestamp": timestamp_s}
        return _line(header | {"title": title, "env": {"TERM": "xterm-256color"}})

    def page(self, time_s: float, page: Block, look: Look) -> bytes:
        size, resize, clear = (width_of(page[0]), len(page)), b"", ""
        if size != self._size:
            resize = _event(time_s, "r", f"{size[0]}x{size[1]}")
        if size != self._size or look is not self._look:
            self._page, clear = [[]] * len(page), f"{_BEGIN}\x1b[0m\x1b[2J"
        changed = ((y, *pair) for y, pair in enumerate(zip(self._page, page, strict=True)))
        text = "".join(_paint(old, new, y, look) for y, old, new in changed if old != new)
        self._page, self._look, self._size = page, look, size
        return resize + _event(time_s, "o", clear + text) if text else b""

    def marker(self, time_s: float, label: str) -> bytes:
        return _event(time_s, "m", label)

    def end(self, time_s: float) -> bytes:
        return _event(time_s, "o", _END)


def _event(time_s: float, code: str, data: str) -> bytes:
    return _line([round(time_s, 6), code, data])


def _line(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"
