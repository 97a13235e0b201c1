"""Meters, sparklines and area charts. Unknown is a dot, never an empty bar."""

import functools
import itertools
import math
from collections.abc import Iterable
from operator import itemgetter

from vmtop.fields.field import Field, Level
from vmtop.fields.units import BYTE_RATE, MILLISECONDS, PERCENT, RATE
from vmtop.model.history import Series
from vmtop.themes.glyphs import BARS, EMPTY, FILLED, GAP
from vmtop.themes.styles import SHADES
from vmtop.tui.drawing.lines import Block, Line, Span

LEVEL_ROLES = {Level.NORMAL: "", Level.WARNING: "warning", Level.CRITICAL: "critical"}
SCALE_WIDTH = 6
SPARK_LEVELS = 6  # Fewer than the 8 bars: a full one would merge with the row above.
# The minimum scale of a chart, so that noise does not look like high load.
_FLOORS = {PERCENT: 100.0, MILLISECONDS: 1.0, RATE: 10.0, BYTE_RATE: 10240.0}
_TEXT, _ROLE = itemgetter(0), itemgetter(1)


def runs(glyphs: Iterable[Span]) -> Line:
    return [("".join(map(_TEXT, run)), role) for role, run in itertools.groupby(glyphs, _ROLE)]


def meter(share: float | None, width: int, role: str = "heat") -> Line:
    return list(_meter(round(max(0, min(share or 0, 1)) * width), width, role))


@functools.lru_cache(maxsize=256)
def _meter(filled: int, width: int, role: str) -> Line:
    lit = ((FILLED, f"{role}:{index * SHADES // width}") for index in range(filled))
    return [*runs(lit), (EMPTY * (width - filled), "faint")]


def ceiling_of(series: Series, field: Field, has_scale: bool = False) -> float:
    """A round figure above the peak, so that the scale seldom moves."""
    floor = _FLOORS.get(field.unit, 1.0) / (10 if has_scale and field.unit is PERCENT else 1)
    peak = max([floor, *filter(None, series)])
    unit = 1024 ** int(math.log(peak, 1024)) if field.unit is BYTE_RATE else 1
    decade = unit * math.pow(10, math.floor(math.log10(peak / unit)))
    return next((step * decade for step in (1, 2, 4, 6) if step * decade >= peak), 10 * decade)


def _role(value: float, field: Field, role: str) -> str:
    return (LEVEL_ROLES[field.judge(value)] if field.judge else "") or role


def sparkline(series: Series, width: int, field: Field, role: str) -> Line:
    padding = (" " * (width - len(series)), "")
    if not any(series):
        flat = "".join([GAP if value is None else BARS[0] for value in series])
        return [padding, (flat, "faint")]
    step = ceiling_of(series, field) / SPARK_LEVELS

    shades = [f"{role}:{SHADES - 1 if level > 2 else 3}" for level in range(SPARK_LEVELS)]
    glyphs = []
    for value in series:
        if value:
            level = min(int(value / step), SPARK_LEVELS - 1)
            glyphs.append((BARS[level], _role(value, field, shades[level])))
        else:
            glyphs.append((GAP if value is None else BARS[0], "faint"))
    return [padding, *runs(glyphs)]


def _label(field: Field, value: float) -> str:
    return field.unit.show(value).removesuffix(".0").rjust(SCALE_WIDTH - 1)


def scale(field: Field, top: float, height: int) -> Block:
    """The labels left of an area chart. Each is the value at the upper edge of its row."""
    labelled = (0, height // 2) if height >= 4 else (0,)
    return [
        [
            (
                _label(field, top * (height - row) / height),
                "dim",
            ),
            ("┤", "faint"),
        ]
        if row in labelled
        else [("│".rjust(SCALE_WIDTH), "faint")]
        for row in range(height)
    ]


def area(series: Series, width: int, height: int, field: Field, role: str, top: float) -> Block:
    steps = len(BARS)
    heights = [None if v is None else math.ceil(min(v / top, 1) * height * steps) for v in series]
    roles = (
        [_role(value or 0, field, role) for value in series]
        if field.judge
        else [role] * len(series)
    )
    columns = list(map(_area_column, heights, roles, itertools.repeat(height)))
    padding = (" " * (width - len(series)), "")
    return [[padding, *runs(row)] for row in zip(*columns, strict=True)] or [[padding]] * height


@functools.lru_cache(maxsize=1024)
def _area_column(eighths: int | None, role: str, height: int) -> list[Span]:
    """From the top down."""
    glyphs, steps = [], len(BARS)
    for row in reversed(range(height)):
        shade = row * (SHADES - 1) // (height - 1) if height > 1 else SHADES - 1
        if eighths and eighths > row * steps:
            glyphs.append((BARS[min(eighths - row * steps, steps) - 1], f"{role}:{shade}"))
        else:
            glyphs.append((" ", "") if row else (GAP if eighths is None else BARS[0], "faint"))
    return glyphs
