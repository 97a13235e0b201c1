"""The verdict on a sequence of frames, for `check` and `report`."""

from collections import deque

from vmtop.diagnosis import verdict
from vmtop.export.episodes import Episodes
from vmtop.formatting import format_duration
from vmtop.model.frame import Frame
from vmtop.model.history import Point
from vmtop.model.verdict import BLIND, GAP, NO_SAMPLES, Doubt, Verdict
from vmtop.playback.live import SILENCE_S

MAX_DOUBTS = 10  # The limit on doubts about earlier frames.
MAX_POINTS = 300  # More than the verdict looks back, at the shortest interval.
_OTHER_RANGE = "choose another range, with --begin and --end"


class Review:
    """Combines the last frame's verdict with earlier findings, gaps and missing sources."""

    def __init__(self) -> None:
        self.episodes = Episodes()
        self.last: Frame | None = None  # The last frame that has rates.
        self.intervals, self.seconds = 0, 0.0
        self.first_us = self.last_us = 0
        self._previous: Frame | None = None
        self._points = deque[Point](maxlen=MAX_POINTS)
        self._doubts: list[Doubt] = []
        self._blind: tuple[str, Doubt] | None = None  # Since when, and why.
        self._blind_s = 0.0

    def take(self, time_us: int, frame: Frame) -> None:
        self.first_us, self.last_us = self.first_us or time_us, time_us
        if not frame.sample.seq:  # The preview.
            return
        if self._previous and (gap := _gap(self._previous, frame)):
            self.doubt(gap)
        self._previous = frame
        if frame.interval_s is None:
            self._points.clear()
            return
        self.last = frame
        self.intervals, self.seconds = self.intervals + 1, self.seconds + frame.interval_s
        self.episodes.take(time_us, frame)
        blindness = verdict.blindness(frame)
        self._track_blindness(frame, [doubt for doubt in blindness if doubt.reason == BLIND])
        # Time without the needed sources does not count as observed.
        seconds = 0 if blindness or any(verdict.unmatched(frame)) else frame.interval_s
        self._points.append(Point(time_us, seconds=seconds))

    def doubt(self, doubt: Doubt) -> None:
        if len(self._doubts) < MAX_DOUBTS or doubt.reason == NO_SAMPLES:
            self._doubts.append(doubt)

    def _track_blindness(self, frame: Frame, blindness: list[Doubt]) -> None:
        """A source that has recovered stays a doubt if its outage could have hidden a finding."""
        if blindness:
            self._blind = self._blind or (_format_time(frame), blindness[0])
            self._blind_s += frame.interval_s or 0
        elif self._blind:
            since, doubt = self._blind
            if self._blind_s >= verdict.ENOUGH_S:
                when = f"for {format_duration(self._blind_s)} from {since}"
                self.doubt(doubt._replace(detail=f"{when}, {doubt.detail}"))
            self._blind, self._blind_s = None, 0

    def verdict(self) -> Verdict:
        found = any(episode.row.is_trouble for episode in self.episodes.all)
        if self.last is None:
            nothing = Doubt(NO_SAMPLES, "there is no full interval to check")
            return Verdict(found).with_doubts(*self._doubts or [nothing])
        doubts = verdict.judge(self.last, self._points).doubts
        return Verdict(found).with_doubts(*doubts, *self._doubts)


def _format_time(frame: Frame) -> str:
    return f"{frame.time:%Y-%m-%d %H:%M:%S} {frame.sample.zone}"


def _gap(before: Frame, after: Frame) -> Doubt | None:
    """Reports a reboot, or a gap between two frames that is long enough to hide a finding."""
    old, new = before.sample, after.sample
    if old.boot_id != new.boot_id:
        return Doubt(GAP, f"the host restarted after {_format_time(before)}", _OTHER_RANGE)
    seconds = abs(new.time_ns - old.time_ns) / 1e9
    usual_s = max(old.interval_s, new.interval_s)
    if seconds < (verdict.ENOUGH_S if after.interval_s is None else 3 * usual_s + SILENCE_S):
        return None
    detail = f"no samples for {format_duration(seconds)} after {_format_time(before)}"
    return Doubt(GAP, detail, _OTHER_RANGE)
