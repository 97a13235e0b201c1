"""Encodes pages as asciicast v2, the format that asciinema plays."""

import json

from textual.strip import Strip

from vmtop.tui.drawing.lines import changed_cells
from vmtop.tui.page import Page

_BEGIN, _END = "\x1b[?25l\x1b[?7l", "\x1b[0m\x1b[?7h\x1b[?25h"


class Asciicast:
    """Each method returns the lines to append to the file."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._page: Page = []

    def header(self, title: str, timestamp_s: int) -> bytes:
        width, height = self._size
        header = {"version": 2, "width": width, "height": height, "timestamp": timestamp_s}
        return _line(header | {"title": title, "env": {"TERM": "xterm-256color"}})

    def page(self, time_s: float, page: Page) -> bytes:
        size, resize, text = (page[0].cell_length, len(page)), b"", ""
        if size != self._size:
            resize = _event(time_s, "r", f"{size[0]}x{size[1]}")
        if size != self._size or not self._page:
            self._page, text = [Strip([])] * len(page), f"{_BEGIN}\x1b[0m\x1b[2J"
        for y, (was, now) in enumerate(zip(self._page, page, strict=True)):
            start, end = changed_cells(list(was), list(now))
            if start < end:
                parts = (
                    s.style.render(s.text) if s.style else s.text
                    for s in now.crop(start, end).simplify()
                )
                text += f"\x1b[{y + 1};{start + 1}H{''.join(parts)}"
        self._page, self._size = page, size
        return resize + _event(time_s, "o", text) if text else b""

    def marker(self, time_s: float, label: str) -> bytes:
        return _event(time_s, "m", label)

    def end(self, time_s: float) -> bytes:
        return _event(time_s, "o", _END)


def _event(time_s: float, code: str, data: str) -> bytes:
    return _line([round(time_s, 6), code, data])


def _line(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"
