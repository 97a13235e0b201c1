"""The timeline bar: the position in the recording, and its events, notes and gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

from vmtop.fields.limits import judge_severity
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.recording import marks
from vmtop.recording.index import TimedMark
from vmtop.themes import glyphs
from vmtop.tui.drawing.charts import LEVEL_ROLES, runs
from vmtop.tui.drawing.lines import Line, Span, fit, width_of


@dataclass(frozen=True)
class Timeline:
    first_us: int
    now_us: int
    last_us: int
    timed_marks: Sequence[TimedMark]


def sign_of(timed: TimedMark) -> Span:
    if timed.mark.kind == marks.NOTE:
        return glyphs.NOTE, "memory"
    role = LEVEL_ROLES[judge_severity(timed.mark.severity)] or "dim"
    broken = timed.mark.kind in (marks.GAP, marks.REBOOT, marks.LOST)
    return glyphs.BREAK if broken else glyphs.EVENT, role


def _ends(timeline: Timeline, frame: Frame, width: int) -> tuple[Line, Line]:
    first, last = frame.local_time(timeline.first_us), frame.local_time(timeline.last_us)
    day, other_day = f"{first:%Y-%m-%d} ", f"{last:%m-%d} " if last.date() != first.date() else ""
    left = [(f" {day if width >= 70 else ''}{first:%H:%M:%S} ", "dim")]
    right = [(printable(f" {other_day}{last:%H:%M:%S} {frame.sample.zone} "), "dim")]
    return (left, right) if width - width_of(left + right) >= 12 else ([], [])


def draw(timeline: Timeline, frame: Frame, width: int) -> Line:
    left, right = _ends(timeline, frame, width)
    return fit([*left, *_bar(timeline, width - width_of(left + right)), *right], width)


def time_at(timeline: Timeline, frame: Frame, width: int, x: int) -> int:
    left, right = _ends(timeline, frame, width)
    share = (x - width_of(left)) / max(width - width_of(left + right) - 1, 1)
    return timeline.first_us + round(min(max(share, 0), 1) * (timeline.last_us - timeline.first_us))


def _bar(timeline: Timeline, width: int) -> Line:
    length_us = max(timeline.last_us - timeline.first_us, 1)

    def cell(time_us: int) -> int:
        return max(
            0, min(round((time_us - timeline.first_us) * (width - 1) / length_us), width - 1)
        )

    now = cell(timeline.now_us)
    cells = [(glyphs.PLAYED, "accent:2")] * now + [(glyphs.TO_PLAY, "faint")] * (width - now)
    timed_marks = [
        timed
        for timed in timeline.timed_marks
        if timed.time_us >= timeline.first_us and timed.rank >= 0
    ]
    for timed in timed_marks:
        if timed.since_us < timed.time_us:
            start, end = cell(timed.since_us) + 1, cell(timed.time_us)
            cells[start:end] = [(glyphs.GAP, "warning:1")] * (end - start)
    for timed in sorted(timed_marks, key=lambda timed: timed.rank):
        cells[cell(timed.time_us)] = sign_of(timed)
    cells[now] = glyphs.PLAYHEAD, "accent bold"
    return runs(cells)
