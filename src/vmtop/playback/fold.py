"""Folds the frames of an excerpt into a total, on several cores, with the same result as on one.

Frames depend only on the few samples before them, so each process derives those of its own part.
Three values go round the ring of processes: where the next part begins, the diagnosis's state, and
the total. Only the work on the last two is done by one process at a time.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from vmtop.diagnosis import findings
from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.errors import VmtopError
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.frame import Frame
from vmtop.playback.replay import MAX_LOSSES, Excerpt
from vmtop.recording.format import Record
from vmtop.recording.recording import Cursor, Loss

Total = TypeVar("Total")
Digest = TypeVar("Digest")

DEFAULT_JOBS = 6  # More would only wait for the diagnosis.
LEAST_SAMPLES = 200  # Fewer are read by one process.
LEAST_INTERVALS = 1000  # The same for a count. Whole parts are derived beyond it.
# A process holds all frames of its part, so these limits bound its memory.
SMALLEST_PART, LARGEST_PART = 30, 240
PART_VM_ROWS, PART_BYTES = 12_000, 1 << 20


class Scope(NamedTuple):
    vm_patterns: Sequence[str] = ()
    jobs: int | None = None  # The number of processes. The default is one for each core.
    intervals: int | None = None  # Reading ends after this many.


class _Start(NamedTuple):
    time_us: int
    samples: int  # Parts begin small, so that the first output comes soon.


@dataclass
class _Progress(Generic[Total]):
    total: Total
    intervals_left: int | None
    losses: list[Loss] = field(default_factory=list)
    read_us: int = 0
    error: Exception | None = None

    @property
    def is_over(self) -> bool:
        return self.intervals_left == 0 or self.error is not None

    def add_losses(self, losses: list[Loss]) -> None:
        self.losses += (each for each in losses if not self.is_over or each.after_us < self.read_us)
        del self.losses[MAX_LOSSES:]


class Fold(NamedTuple, Generic[Total, Digest]):
    """`digest` takes from a frame what `take` adds to the total, and should do most of the work.
    Either may run in another process, so the total must be picklable."""

    total: Total
    digest: Callable[[Frame], Digest]
    take: Callable[[Total, int, Digest], object]

    def over(self, excerpt: Excerpt, scope: Scope) -> Total:
        progress = _Progress(self.total, scope.intervals)
        jobs = _jobs_for(excerpt, scope)
        if jobs > 1:
            progress = self._in_parts(excerpt, scope.vm_patterns, jobs, progress)
            excerpt.losses += progress.losses
        else:
            for entry, frame in excerpt.read(scope.vm_patterns):
                if not entry.lead_in:
                    self._add(progress, entry.time_us, frame.interval_s, self.digest(frame))
                if progress.is_over:
                    break
        if progress.error:
            raise progress.error
        return progress.total

    def _add(
        self, progress: _Progress[Total], time_us: int, interval_s: float | None, digest: Digest
    ) -> None:
        try:
            self.take(progress.total, time_us, digest)
        except (VmtopError, BrokenPipeError) as error:
            progress.error = error
        progress.read_us = time_us
        if progress.intervals_left and interval_s is not None:
            progress.intervals_left -= 1

    def _in_parts(
        self, excerpt: Excerpt, vm_patterns: Sequence[str], jobs: int, progress: _Progress[Total]
    ) -> _Progress[Total]:
        # Replay and live checks import this module too, and need no multiprocessing.
        from vmtop.playback.process_ring import Neighbours, process_ring

        def take_turn(
            start: _Start | None, receive: Callable[[], Any], neighbours: Neighbours
        ) -> _Progress[Total]:
            part = _Part(excerpt, start)
            neighbours.send(part.following)
            part.read(vm_patterns)
            neighbours.send(part.diagnose(receive()))
            digests = [(us, frame.interval_s, self.digest(frame)) for us, frame in part.hand_over()]
            so_far: _Progress[Total] = receive()
            for each in digests:
                if not so_far.is_over:
                    self._add(so_far, *each)
            so_far.add_losses(part.losses)
            return so_far

        def work(neighbours: Neighbours) -> None:
            while True:
                neighbours.send(take_turn(neighbours.receive(), neighbours.receive, neighbours))

        start: _Start | None = _Start(excerpt.lead_in_us, SMALLEST_PART)
        receive: Callable[[], Any] = deque([excerpt.first_state(vm_patterns), progress]).popleft
        with process_ring(jobs, work) as neighbours:
            while not (progress := take_turn(start, receive, neighbours)).is_over and start:
                neighbours.send(progress)
                start, receive = neighbours.receive(), neighbours.receive
        return progress


def _jobs_for(excerpt: Excerpt, scope: Scope) -> int:
    is_short = excerpt.expected_samples < LEAST_SAMPLES
    is_short |= (scope.intervals or LEAST_INTERVALS) < LEAST_INTERVALS
    if is_short or sys.platform != "linux":  # Elsewhere, fork is not safe.
        return 1
    return scope.jobs or min(len(os.sched_getaffinity(0)), DEFAULT_JOBS)


class _Part:
    """The frames from one start to the next. It is empty after the end of the excerpt."""

    def __init__(self, excerpt: Excerpt, start: _Start | None) -> None:
        self._excerpt, self._start = excerpt, start
        self._frames = deque[tuple[int, bool, Frame]]()
        self.losses: list[Loss] = []
        self.following = self._next_start(start) if start else None

    def _next_start(self, start: _Start) -> _Start | None:
        excerpt, samples, size = self._excerpt, 0, 0
        largest = min(max(PART_VM_ROWS // max(excerpt.vm_count, 1), SMALLEST_PART), LARGEST_PART)
        for record in Cursor(excerpt.recording, start.time_us).read():
            if isinstance(record, Record) and record.is_sample and record.time_us >= start.time_us:
                if record.time_us > excerpt.end_us:
                    break
                if samples >= start.samples or (size >= PART_BYTES and samples >= SMALLEST_PART):
                    return _Start(record.time_us, min(2 * start.samples, largest))
                samples, size = samples + 1, size + len(record.payload)
        return None

    def read(self, vm_patterns: Sequence[str]) -> None:
        if self._start is None:
            return
        until_us = self.following.time_us - 1 if self.following else self._excerpt.end_us
        frames = self._excerpt.undiagnosed(
            vm_patterns, self._start.time_us, until_us, self.losses.append
        )
        for entry, frame in frames:
            frame.unchecked = blind_spots(frame)  # This derives the tables that rules read.
            self._frames.append((entry.time_us, entry.lead_in, frame))

    def diagnose(self, state: DiagnosisState) -> DiagnosisState:
        for time_us, _, frame in self._frames:
            state = findings.step(state, time_us, frame)
        return state

    def hand_over(self) -> Iterator[tuple[int, Frame]]:
        while self._frames:
            time_us, is_lead_in, frame = self._frames.popleft()
            if not is_lead_in:
                yield time_us, frame
