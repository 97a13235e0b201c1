"""The time axis of a chart: which sample each column shows, and the labels and marks below."""

import bisect
from collections.abc import Sequence
from typing import TypeVar

from vmtop.diagnosis.findings import FINDING
from vmtop.model.frame import Frame
from vmtop.model.history import Point
from vmtop.recording.index import TimedMark
from vmtop.tui.drawing.charts import runs
from vmtop.tui.drawing.lines import Line
from vmtop.tui.drawing.timeline import sign_of

T = TypeVar("T")
LEAST_SAMPLES = 10  # Fewer are not stretched over the whole width.
_LABEL_WIDTH, _LABEL_EVERY = 9, 21
_RULE = "─", "faint"


class TimeAxis:
    """The newest samples, stretched to fill the width."""

    def __init__(self, points: Sequence[Point], width: int) -> None:
        self.points, self._width = points[-width:] if width > 0 else (), width
        count = len(self.points)
        filled = width * count // max(count, min(LEAST_SAMPLES, width), 1)
        self._samples = [x * count // filled for x in range(filled)]

    def stretched(self, values: Sequence[T]) -> list[T]:
        """A value for each column, from one for each point. Columns without data are left out."""
        return [values[index] for index in self._samples]

    def draw(self, frame: Frame, timed_marks: Sequence[TimedMark], indent: int) -> Line:
        """A rule with clock times, and a mark where a finding began."""
        times_us = self.stretched([point.time_us for point in self.points])
        cells = [_RULE] * len(times_us)
        for timed in timed_marks if times_us else ():
            if timed.mark.kind == FINDING and times_us[0] <= timed.time_us <= times_us[-1]:
                cells[bisect.bisect_left(times_us, timed.time_us)] = sign_of(timed)
        end = len(cells)
        while end >= _LABEL_WIDTH:  # Each label ends at its time, and gives way to the marks.
            if cells[end - _LABEL_WIDTH : end] == [_RULE] * _LABEL_WIDTH:
                label = f" {frame.local_time(times_us[end - 1]):%H:%M:%S}"
                cells[end - _LABEL_WIDTH : end] = [(character, "dim") for character in label]
                end -= _LABEL_EVERY
            else:
                end -= 1
        return [("─" * (indent + self._width - len(cells)), "faint"), *runs(cells)]
