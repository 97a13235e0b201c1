"""Encodes pages as asciicast v2, the format that asciinema plays."""

import json

from vmtop.themes.styles import Styles
from vmtop.tui.painter import Painter
from vmtop.tui.widgets.lines import Block, width_of

_BEGIN, _END = "\x1b[?25l\x1b[?7l", "\x1b[0m\x1b[?7h\x1b[?25h"


class Asciicast:
    """Each method returns the lines to append to the file."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._page: Block = []
        self._painter: Painter | None = None

    def header(self, title: str, timestamp_s: int) -> bytes:
        width, height = self._size
        header = {"version": 2, "width": width, "height": height, "timestamp": timestamp_s}
        return _line(header | {"title": title, "env": {"TERM": "xterm-256color"}})

    def page(self, time_s: float, page: Block, styles: Styles) -> bytes:
        size, resize, clear = (width_of(page[0]), len(page)), b"", ""
        if size != self._size:
            resize = _event(time_s, "r", f"{size[0]}x{size[1]}")
        if size != self._size or self._painter is None or self._painter.styles is not styles:
            self._page, clear = [[]] * len(page), f"{_BEGIN}\x1b[0m\x1b[2J"
            self._painter = Painter(styles)
        text = self._painter.paint(self._page, page)
        self._page, self._size = page, size
        return resize + _event(time_s, "o", clear + text) if text else b""

    def marker(self, time_s: float, label: str) -> bytes:
        return _event(time_s, "m", label)

    def end(self, time_s: float) -> bytes:
        return _event(time_s, "o", _END)


def _event(time_s: float, code: str, data: str) -> bytes:
    return _line([round(time_s, 6), code, data])


def _line(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"
