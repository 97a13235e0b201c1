"""Units, and how their values are formatted for display. Every number fits in five cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vmtop.fields.text import printable
from vmtop.formatting import format_duration

UNKNOWN = "-"


@dataclass(frozen=True)
class Unit:
    name: str
    write: Callable[[Any], str]
    numeric: bool = True

    def show(self, value: object) -> str:
        return UNKNOWN if value is None else self.write(value)


def _short(value: float) -> str:
    """Format with at most one decimal. A small nonzero value is never shown as 0."""
    if value >= 9.95 or value == 0:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 0.05 else "<0.1"


def _scaled(value: float, step: int, suffixes: str) -> str:
    suffix = ""
    for larger in suffixes:
        if value < 999.5:
            break
        value, suffix = value / step, larger
    return _short(value) + suffix


def _duration(ms: float) -> str:
    if ms >= 999.5:
        return _short(ms / 1000) + "s"
    if ms >= 0.9995 or ms == 0:
        return _short(ms) + "ms"
    return f"{ms * 1000:.0f}us" if ms >= 0.0005 else "<1us"


def _percent(value: float) -> str:
    return f"{value:.1f}" if value < 99.95 else f"{value:.0f}"


def _bytes(value: float) -> str:
    return f"{value:.0f}" if 1 <= value < 999.5 else _scaled(value, 1024, "KMGTPE")


TEXT = Unit("text", printable, numeric=False)
FLAG = Unit("true or false", lambda value: "yes" if value else "no", numeric=False)
INTEGER = Unit("integer", str)
NUMBER = Unit("number", lambda value: f"{value:.2f}" if value < 9.995 else _percent(value))
PERCENT = Unit("%", _percent)
RATE = Unit("per second", lambda value: _scaled(value, 1000, "kMGT"))
BYTES = Unit("bytes", _bytes)
BYTE_RATE = Unit("bytes per second", _bytes)
SECONDS = Unit("s", format_duration)
MILLISECONDS = Unit("ms", _duration)
MICROSECONDS = Unit("µs", lambda us: f"{us:.1f}us" if 0.05 <= us < 9.95 else _duration(us / 1000))
