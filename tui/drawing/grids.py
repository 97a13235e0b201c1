"""Two-dimensional charts over time: the latency heatmap, with its histogram, and the block map."""

import math
from collections.abc import Sequence

from vmtop.fields import limits
from vmtop.fields.units import BYTES, MILLISECONDS
from vmtop.model.tracing.latency import Distribution
from vmtop.sample.trace import BUCKETS_PER_OCTAVE
from vmtop.themes.glyphs import DENSITIES, FILLED, GAP
from vmtop.themes.styles import SHADES
from vmtop.tui.drawing.charts import LEVEL_ROLES, runs
from vmtop.tui.drawing.lines import Block, Line, Span

AXIS = 8  # Cells for the labels and the rule.
_BLANK = (" ", "")
_SMALLEST, _LARGEST = 3, 11  # Sectors, as powers of two: 4K and 1M.


def density(share: float, role: str) -> Span:
    level = max(0, min(int(share * SHADES), SHADES - 1))
    return DENSITIES[level * len(DENSITIES) // SHADES], f"{role}/{level}"


def _axis(label: str) -> Line:
    return [(f"{label:>{AXIS - 2}} ", "dim"), ("┤" if label else "│", "faint")]


class Bands:
    """Rows of latency buckets, the slowest on top, that cover a distribution. If it has few
    buckets, each takes several rows."""

    def __init__(self, whole: Distribution, rows: int) -> None:
        low, high = whole.buckets[0], whole.buckets[-1]
        self._step = next(s for s in range(1, 600) if high // s - low // s < rows)
        self._first, self.rows = low // self._step, rows
        self._count = high // self._step - self._first + 1

    def _band(self, row: int) -> int:
        return (self.rows - 1 - row) * self._count // self.rows

    def is_labelled(self, row: int) -> bool:
        """Whether it is the lowest row of its band."""
        return self._band(row) != self._band(row + 1)

    def counts(self, part: Distribution | None) -> list[float]:
        counts = [0.0] * self._count
        for bucket, count in zip(part.buckets, part.counts, strict=True) if part else ():
            counts[bucket // self._step - self._first] += count
        return [counts[self._band(row)] for row in range(self.rows)]

    def from_ms(self, row: int) -> float:
        bucket = (self._first + self._band(row)) * self._step
        return math.pow(2, bucket / BUCKETS_PER_OCTAVE) / 1000

    def role(self, row: int, role: str) -> str:
        return LEVEL_ROLES[limits.LATENCY(self.from_ms(row))] or role


def heatmap(parts: Sequence[Distribution | None], bands: Bands, width: int, role: str) -> Block:
    """Each column has its own scale, so that a few slow requests show beside many fast ones."""
    columns = [bands.counts(part) for part in parts]
    peaks, block = [max(column) for column in columns], []
    for row in range(bands.rows):
        own_role = bands.role(row, role)
        cells = [
            density(math.sqrt(column[row] / peak), own_role) if column[row] else _BLANK
            for column, peak in zip(columns, peaks, strict=True)
        ]
        label = MILLISECONDS.show(bands.from_ms(row)) if bands.is_labelled(row) else ""
        block.append([*_axis(label), (" " * (width - AXIS - len(cells)), ""), *runs(cells)])
    return block


def histogram(whole: Distribution, bands: Bands, width: int, role: str) -> Block:
    """Uses the same rows as the heatmap."""
    counts, room, block = bands.counts(whole), width - 8, []
    for row, count in enumerate(counts):
        bar = FILLED * round(room * count / max(counts)) or GAP * bool(count)
        share = 100 * count / whole.size
        text = "" if not count else f"{share:.0f}%" if share >= 0.95 else f"{share:.1g}%"
        text = ("<.01%" if 0 < share < 0.01 else text) * bands.is_labelled(row)
        block.append([(f" {text:>5} ", "dim"), (bar.ljust(room + 1), bands.role(row, role))])
    return block


def block_map(
    spots: Sequence[Sequence[int]], writes: bool, width: int, height: int, role: str
) -> Block:
    """The vertical axis spans the sectors that were used. A cell shows its largest request."""
    spots = [[spot for spot in column if spot & 1 == writes] for column in spots]
    offsets = [spot >> 17 for column in spots for spot in column]
    low, high = min(offsets, default=0), max(offsets, default=0) + 1
    sizes = [[0] * len(spots) for _ in range(height)]
    for x, column in enumerate(spots):
        for spot in column:
            row = sizes[height - 1 - ((spot >> 17) - low) * height // (high - low)]
            row[x] = max(row[x], spot >> 1 & 0xFFFF, 1)
    labels = [BYTES.show((low + (high - low) * n / height) * 512) for n in reversed(range(height))]
    block = []
    for label, below, row in zip(labels, [*labels[1:], ""], sizes, strict=True):
        cells = [size_cell(sectors, role) if sectors else _BLANK for sectors in row]
        padding = (" " * (width - AXIS - len(cells)), "")
        block.append([*_axis("" if label == below else label), padding, *runs(cells)])
    return block


def size_cell(sectors: int, role: str) -> Span:
    return density(
        0.25 + 0.75 * max(math.log2(sectors) - _SMALLEST, 0) / (_LARGEST - _SMALLEST), role
    )
