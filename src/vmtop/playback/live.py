"""Turns an agent's samples into frames, on a thread so that a stalled terminal loses none."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from vmtop.diagnosis import findings
from vmtop.diagnosis.suspects import Suspects
from vmtop.diagnosis.verdict import judge
from vmtop.errors import VmtopError
from vmtop.model.frame import Frame, Model
from vmtop.model.history import LENGTH, History
from vmtop.model.verdict import Verdict
from vmtop.playback.charting import derive_points
from vmtop.playback.flight_recorder import FlightRecorder
from vmtop.playback.frame_records import FrameRecords
from vmtop.playback.position import Position
from vmtop.recording.format import Record
from vmtop.recording.recorder import Recorder
from vmtop.recording.ring_buffer import KEEP_US, RingBuffer
from vmtop.recording.writer_process import Target
from vmtop.sample.wire.protocol import Request
from vmtop.sample.wire.tree import Inflater, Tree

SILENCE_S = 3.0  # A sample is overdue this long after the end of its interval.
# One host is processed at a time, so the screen competes for the GIL with one thread, not fifty.
_PROCESSING_LOCK = threading.Lock()


class FrameBuilder:
    """Builds a frame with findings from each sample, and optionally records the sample."""

    def __init__(
        self,
        send: Callable[[Request], None],
        vm_patterns: Sequence[str] = (),
        recorder: Recorder | None = None,
        earlier: FlightRecorder | None = None,
    ) -> None:
        self.send, self.recorder, self.earlier = send, recorder, earlier
        self._suspects, self._asked = Suspects(), tuple[str, ...]()
        self._inflate, self._model = Inflater(), Model(vm_patterns)
        self._frame_records = FrameRecords()
        self._history = History()

    def take(self, tree: Tree) -> Frame:
        frame = self._advance(tree)
        if self.recorder and frame.sample.seq:
            self._record(tree, frame)
        return frame

    def verdict(self, frame: Frame) -> Verdict:
        """`frame` must be the last result of `take`."""
        return judge(frame, self._history.all_points)

    def _advance(self, tree: Tree) -> Frame:
        frame = self._model.advance(self._inflate(tree))
        if frame.sample.seq:
            if self.earlier and (state := self.earlier.take(frame.sample)):
                self._history = History(self._history.all_points, state)
                self._frame_records.checkpoint_next()
            history, time_us = self._history, self._frame_records.time_of(tree)
            follow = history.followed_by if self._is_charted(frame) else history.followed_by_bare
            self._history = follow(time_us, frame, findings.diagnose(history.state, time_us, frame))
            if (suspects := self._suspects.after(frame)) != self._asked:
                self._asked = suspects
                self.send(Request(suspects=suspects))
        return frame

    def _is_charted(self, frame: Frame) -> bool:
        return False

    def _record(self, tree: Tree, frame: Frame) -> list[Record]:
        recorder = self.recorder
        records = self._frame_records.write(
            tree, frame, key=recorder is not None and recorder.wants_key()
        )
        if recorder:
            recorder.add(records)
        return records


class Live(FrameBuilder):
    """Also keeps the newest position, and the last half hour of samples for rewinding."""

    def __init__(
        self,
        send: Callable[[Request], None],
        vm_patterns: Sequence[str] = (),
        recorder: Recorder | None = None,
        earlier: FlightRecorder | None = None,
    ) -> None:
        super().__init__(send, vm_patterns, recorder, earlier)
        self.now: Position | None = None
        self.ring = RingBuffer()
        self.interval_s = 0.0
        self.on_change: Callable[[], None] = lambda: None  # Called on the listening thread.
        self.crash: Exception | None = None
        self._last_sample_s, self.trouble = time.monotonic(), ""
        self._write_lock = threading.Lock()
        self.is_on_screen = True  # Otherwise its charts are derived from the ring when it is.
        self._vm_patterns = vm_patterns

    def _is_charted(self, frame: Frame) -> bool:
        return self.is_on_screen or frame.sample.interval_s * LENGTH * 1e6 > KEEP_US

    def fill_bare_points(self) -> Iterator[None]:
        """Yields after each small step."""
        with _PROCESSING_LOCK:
            bare = [point.time_us for point in reversed(self._history.points) if not point.tables]
        for found in derive_points(self.ring, bare, self._vm_patterns):
            if found and self.now:
                with _PROCESSING_LOCK:
                    points = [found.get(each.time_us, each) for each in self._history.all_points]
                    self._history = History(points, self._history.state)
                    self.now = self.now._replace(history=self._history)
            yield

    def listen(self, trees: Iterable[Tree]) -> None:
        def run() -> None:
            try:
                for tree in trees:
                    with _PROCESSING_LOCK:
                        self.take(tree)
                    self.on_change()
            except VmtopError as error:
                self.report(str(error))
            except Exception as error:  # The main thread raises it again.
                self.crash = error
            self.on_change()

        threading.Thread(target=run, daemon=True).start()

    def report(self, trouble: str) -> None:
        """Sets a message that is shown until the next sample."""
        self.trouble = trouble

    def take(self, tree: Tree) -> Frame:
        frame, time_us = self._advance(tree), 0
        if frame.sample.seq:
            with self._write_lock:
                for record in self._record(tree, frame):
                    self.ring.append(record)
            time_us, frame.clock = record.time_us, self.ring.clock
        self._last_sample_s, self.trouble = time.monotonic(), ""
        self.interval_s = self.interval_s or frame.sample.interval_s
        self.now = Position(time_us, frame, self._history)
        return frame

    @property
    def alarm(self) -> str:
        """Why the newest figures are out of date, or an empty string."""
        silent_s = time.monotonic() - self._last_sample_s
        why = self.trouble.replace("the agent", "The agent", self.trouble.startswith("the agent"))
        if not why and silent_s > self.interval_s + SILENCE_S:
            why = f"No sample from the agent for {silent_s:.0f} s"
        return f"{why}. These figures are old." if why and self.now else why

    def set_interval(self, interval_s: float) -> None:
        self._last_sample_s, self.interval_s = time.monotonic(), interval_s
        self.send(Request(interval_s))

    def add_marks(self, record: Record) -> None:
        with self._write_lock:
            self.ring.append(record)
            if self.recorder:
                self.recorder.add([record])

    def start_recording(self, target: Target) -> None:
        """The file starts with the history that is in memory."""
        with self._write_lock:
            self.recorder = Recorder(target, past=self.ring.contents())

    def stop_recording(self) -> Recorder | None:
        with self._write_lock:
            recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.write_queue.close()
        return recorder
