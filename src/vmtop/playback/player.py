"""Seeks and steps in a recording. After a seek, charts and findings are filled in gradually."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Sequence

from vmtop.diagnosis import findings
from vmtop.errors import VmtopError
from vmtop.model.frame import Frame
from vmtop.model.history import LENGTH, History, Point, make_point
from vmtop.playback.charting import derive_points
from vmtop.playback.playback import Playback, warm_up_times
from vmtop.playback.position import Position
from vmtop.playback.recall import CACHE_EVERY, Recall, Recalled
from vmtop.playback.replay import first_frame
from vmtop.recording.reader import Entry, Reader, renews_bulk
from vmtop.recording.recording import Recording

_NEARBY_STEPS, _FEW_VMS = 3 * CACHE_EVERY, 20
_FULL_SAMPLES = 3  # How many samples before a seek's target are decoded in full.


class Player:
    def __init__(
        self, recording: Recording, vm_patterns: Sequence[str], position: Position | None = None
    ) -> None:
        self._recording, self._vm_patterns = recording, vm_patterns
        self._playback: Playback | None = None
        self._ahead: tuple[Entry, Frame] | None = None
        self._filling: Iterator[None] | None = None
        self._correcting: Iterator[bool] = iter(())
        self._recall, self._is_recalled = Recall(recording, vm_patterns), True
        self._first = (-1, 0)  # Caches the recording's start time and its first frame's time.
        if position:
            self.position = position
        else:
            self.position = Position(*first_frame(recording), History())
            self.seek(self.position.time_us)

    @property
    def first_us(self) -> int:
        segments = self._recording.segments
        if segments and segments[0].first_us != self._first[0]:
            with contextlib.suppress(VmtopError):  # Its files have been deleted.
                self._first = segments[0].first_us, first_frame(self._recording)[0]
        return self._first[1]

    def seek(self, time_us: int) -> None:
        """Moves to the last sample at or before `time_us`, or else to the first sample."""
        time_us = max(time_us, self.first_us)
        if found := self._start_at(time_us):
            entry, frame = found
            reach_us = LENGTH * frame.sample.interval_s * 1e6
            points = self.position.history.points
            known = [p for p in points if 0 <= entry.time_us - p.time_us <= reach_us]
            self.position = Position(
                entry.time_us, frame, History([Point(0), Point(entry.time_us)])
            )
            reusable = {point.time_us: point for point in known if point.tables}
            self._filling, self._is_recalled = self._fill(self.position, reusable), False
            self._correcting = self._correct_findings()
            # After a short step on a small host the findings are at hand, and need not flicker.
            for _ in range(_NEARBY_STEPS if reusable and len(frame.vms) <= _FEW_VMS else 0):
                if self._is_recalled or not self.work():
                    break

    def _start_at(self, time_us: int) -> tuple[Entry, Frame] | None:
        """Decodes bulk data in the last few samples only, or in all if those do not renew it."""
        times = warm_up_times(self._recording, time_us) or [0]
        time_us, whole_from_us = times[0] or time_us, times[:_FULL_SAMPLES][-1]
        last = self._read_up_to(
            time_us, Reader(self._recording, times[-1], whole_from_us=whole_from_us)
        )
        whole = [entry.sample for entry, _ in last if entry.time_us >= whole_from_us]
        if not (whole and renews_bulk(whole)):
            last = self._read_up_to(time_us, Reader(self._recording, times[-1]))
        return last[-1] if last else None

    def _read_up_to(self, time_us: int, reader: Reader) -> deque[tuple[Entry, Frame]]:
        self._playback = Playback(reader, self._vm_patterns)
        last, self._ahead = deque[tuple[Entry, Frame]](maxlen=_FULL_SAMPLES), None
        for entry, frame in self._playback.read():
            if entry.time_us > time_us:
                self._ahead = entry, frame
                break
            last.append((entry, frame))
            if entry.time_us == time_us:
                break
        return last

    def peek(self) -> tuple[Entry, Frame] | None:
        if self._playback is None:
            self._start_at(self.position.time_us)
        if self._ahead is None and self._playback:
            self._ahead = next(self._playback.read(), None)
        return self._ahead

    def step(self) -> bool:
        if (ahead := self.peek()) is None:
            return False
        (entry, frame), self._ahead = ahead, None
        history = findings.advance(self.position.history, entry.time_us, frame)
        frame.diagnosed = self._is_recalled
        if self._is_recalled and not frame.sample.seq % CACHE_EVERY:
            self._recall.keep(entry.time_us, self.position.history.state)
        self.position = Position(entry.time_us, frame, history)
        return True

    def fill_bare_points(self) -> None:
        points = self.position.history.points
        if not all(point.tables for point in points):
            self._filling = self._fill(self.position, {p.time_us: p for p in points if p.tables})

    def work(self) -> bool:
        """Fills in a little of the history. Returns whether any is left."""
        if self._filling and next(self._filling, True):
            self._filling = None
        return self._filling is not None

    def correct(self) -> bool:
        """Does a little of the long work that may follow `work`. Returns whether any is left."""
        return next(self._correcting, False)

    def _fill(self, newest: Position, known: dict[int, Point]) -> Iterator[None]:
        """Rebuilds the history, newest first. The player may step forward between yields."""
        stamps = (s for s in self._recording.backwards(newest.time_us) if not s.lead_in)
        times = [stamp.time_us for stamp in itertools.islice(stamps, LENGTH)]
        known[newest.time_us] = make_point(newest.time_us, newest.frame)
        self._publish_history(times, known)
        yield from self._recall_findings()
        missing = [time_us for time_us in times if time_us not in known]
        for points in derive_points(self._recording, missing, self._vm_patterns):
            if points:
                self._publish_history(times, known := known | points)
            yield

    def _publish_history(self, times: list[int], known: dict[int, Point]) -> None:
        newest_us = times[0] if times else 0
        later = [point for point in self.position.history.all_points if point.time_us > newest_us]
        earlier = [known.get(time_us) or Point(time_us) for time_us in reversed(times)]
        history = History(earlier + later, self.position.history.state)
        self.position = self.position._replace(history=history)

    def _recall_findings(self) -> Iterator[None]:
        """If the player has stepped on meanwhile, the state is carried forward to it."""
        while not self._is_recalled:
            time_us = self.position.time_us
            for found in self._recall.steps(time_us):
                if found and found.is_final:
                    self._recall.keep(time_us, found.state)
                if found and self.position.time_us == time_us:
                    self._diagnose(found)
                yield

    def _correct_findings(self) -> Iterator[bool]:
        """In a long recording without checkpoints, the findings so far came from its last part."""
        while self._recall.has_estimated:
            exact_us = self.position.time_us
            for found in self._recall.exact_steps(exact_us):
                if found and self.position.time_us == exact_us:
                    self._diagnose(found)
                    return
                yield True

    def _diagnose(self, found: Recalled) -> None:
        time_us, frame, history = self.position
        state = findings.diagnose(found.state, time_us, frame)
        frame.diagnosed = self._is_recalled = found.is_final
        self.position = Position(time_us, frame, History(history.all_points, state))
