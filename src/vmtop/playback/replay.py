"""A part of a recording with its findings, and typed times in it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from typing import Literal

from vmtop.diagnosis import findings
from vmtop.errors import VmtopError
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.frame import Frame
from vmtop.model.history import History
from vmtop.model.wall_clock import Period
from vmtop.playback.playback import MAX_WARM_UP_SAMPLES, Playback, warm_up_from
from vmtop.playback.recall import Recall
from vmtop.recording.reader import NOTHING, Entry, Reader, Skipped, utc_offset_at
from vmtop.recording.recording import Loss, Recording
from vmtop.recording.times import When
from vmtop.sample.vms import VMS
from vmtop.sample.wire.patch import Path
from vmtop.sample.wire.protocol import MIN_INTERVAL_S

LEAD_IN_SAMPLES = 122  # Enough for a verdict and for `cut`, at the shortest interval.
MAX_PERIODS = 1000  # Each costs a seek when a typed time is looked up.
MAX_LOSSES = 100
_ESTIMATED = (
    "estimated: the recording has no checkpoints, so trouble that recurs minutes apart may be "
    "missed at the start of the range. `vmtop cut FILE -o NEW` makes a copy that has them"
)


def first_frame(recording: Recording) -> tuple[int, Frame]:
    """The first frame to show, and its time. Prefers a frame with rates near the start."""
    found = None
    for count, (entry, frame) in enumerate(
        pair for pair in Playback.at(recording).read() if not pair[0].lead_in
    ):
        if frame.interval_s is not None:
            return entry.time_us, frame
        found = found or (entry.time_us, frame)
        if count > MAX_WARM_UP_SAMPLES:
            break
    if found is None:
        raise VmtopError("the recording holds no readable sample")
    return found


def occurrences(
    recording: Recording, when: When, origin_us: int, first_us: int, last_us: int
) -> list[int]:
    """The times on the timeline that `when` may mean, in order. A clock that was set back showed
    some times twice. For a time that it never showed, the list is empty."""
    if when.shift_s is not None:
        return [when.resolve(origin_us, first_us, last_us, 0)]
    found = [
        (time_us, period.offset_us)
        for period, time_us in _by_period(recording, when, origin_us, first_us, last_us)
        if period.first_us - when.spread_us <= time_us <= period.last_us
    ]
    wall_us = sum(min(found, key=lambda each: abs(each[0] - origin_us), default=()))
    return [time_us for time_us, offset_us in found if time_us + offset_us == wall_us]


def _by_period(
    recording: Recording, when: When, origin_us: int, first_us: int, last_us: int
) -> Iterator[tuple[Period, int]]:
    """For each period between clock steps, the timeline time of `when` in the host's zone."""
    utc_offset_s = functools.cache(functools.partial(utc_offset_at, recording))
    for period in itertools.islice(recording.clock.periods(first_us, last_us), MAX_PERIODS):
        time_us, (since_us, until_us, offset_us) = origin_us, period
        walls_us = [min(max(us, since_us), until_us) + offset_us for us in (origin_us, *period[:2])]
        for _ in range(2):  # Daylight saving time may have changed the zone.
            zone_s = utc_offset_s(min(max(time_us, since_us), until_us))
            time_us = when.resolve(walls_us[0], walls_us[1], walls_us[2], zone_s) - offset_us
        yield period, time_us


def resolve(
    recording: Recording,
    when: When,
    origin_us: int,
    first_us: int,
    last_us: int,
    pick: Literal["first", "last", "nearest"] = "nearest",
) -> int:
    """Converts a typed time to a time on the timeline; `pick` chooses if it occurred twice.

    A time that the clock skipped means the next sample, or the previous one if `pick` is "last".
    The result lies outside the range if there is no such sample.
    """
    if found := occurrences(recording, when, origin_us, first_us, last_us):
        nearest_us = min(found, key=lambda time_us: abs(time_us - origin_us))
        return {"first": found[0], "last": found[-1], "nearest": nearest_us}[pick]
    misses = list(_by_period(recording, when, origin_us, first_us, last_us))
    if pick == "last":
        ends = [period.last_us for period, time_us in misses if time_us > period.last_us]
        return ends[-1] - when.spread_us if ends else misses[0][1]
    starts = [period.first_us for period, time_us in misses if time_us < period.first_us]
    if starts and starts[0] == first_us:
        return misses[0][1]
    return starts[0] if starts else misses[-1][1]


class Excerpt:
    """The part of a recording between two times."""

    def __init__(
        self, recording: Recording, begin: When | None = None, end: When | None = None
    ) -> None:
        self.recording = recording
        self._skipped = NOTHING
        self.losses: list[Loss] = []
        self.repeated: list[When] = []  # Typed times that the clock showed more than once.
        self.read_us = 0  # How far its reader has come.
        self._is_estimated = False
        first_us, self._first = first_frame(recording)
        self.first_us = first_us
        last_us = next((stamp.time_us for stamp in recording.backwards()), first_us)
        self.begin_us, self.end_us, self._to_the_end = 0, last_us, end is None
        if begin:
            origin_us = first_us if begin.text.strip().startswith("+") else last_us
            self.begin_us = self._resolve(begin, origin_us, first_us, last_us, "first")
        if end:
            from_us = max(self.begin_us, first_us)
            origin_us = last_us if (end.shift_s or 0) < 0 else from_us
            self.end_us = self._resolve(end, origin_us, from_us, last_us, "last") + end.spread_us
        if begin and end and self.end_us < self.begin_us:
            raise VmtopError(f"--end {end.text} comes before --begin {begin.text}")
        if self.begin_us > last_us or self.end_us < first_us:
            extent = f"{self.format_time(first_us)} to {self.format_time(last_us)}"
            raise VmtopError(f"no sample lies in that range; the recording runs from {extent}")

    def _resolve(
        self,
        when: When,
        origin_us: int,
        first_us: int,
        last_us: int,
        pick: Literal["first", "last"],
    ) -> int:
        found = occurrences(self.recording, when, origin_us, first_us, last_us)
        if len(found) > 1:
            self.repeated.append(when)
        return resolve(self.recording, when, origin_us, first_us, last_us, pick)

    def format_time(self, time_us: int) -> str:
        sample = self._first.sample
        zone = timezone(timedelta(seconds=sample.utc_offset_s))
        time = datetime.fromtimestamp(self.recording.clock.wall_us(time_us) // 10**6, zone)
        return f"{time:%Y-%m-%d %H:%M:%S} {sample.zone}"

    def skip(self, paths: Sequence[Path]) -> None:
        """Saves decoding what the reader needs at most in the last frame."""
        recording, time_us = self.recording, warm_up_from(self.recording, self.end_us)
        key = recording.segments[recording.segment_index_at(time_us)].key_at(time_us)
        self._skipped = Skipped(paths, key.record.time_us if key else 0)

    def read(self, vm_patterns: Sequence[str] = ()) -> Iterator[tuple[Entry, Frame]]:
        """Frames before the start of the range are included, and marked as lead-in."""
        return ((entry, frame) for entry, frame, _ in self._diagnosed(vm_patterns))

    def read_with_history(
        self, vm_patterns: Sequence[str] = ()
    ) -> Iterator[tuple[Entry, Frame, History]]:
        """The history's points are bare."""
        history = History()
        for entry, frame, state in self._diagnosed(vm_patterns):
            history = history.followed_by_bare(entry.time_us, frame, state)
            yield entry, frame, history

    def _diagnosed(
        self, vm_patterns: Sequence[str]
    ) -> Iterator[tuple[Entry, Frame, DiagnosisState]]:
        state = self.first_state(vm_patterns)
        frames = self.undiagnosed(vm_patterns, self.lead_in_us, self.end_us, self._add_loss)
        for entry, frame in frames:
            state = findings.diagnose(state, entry.time_us, frame)
            yield entry, frame, state

    @functools.cached_property
    def lead_in_us(self) -> int:
        """Where reading begins."""
        earlier = itertools.islice(self.recording.backwards(self.begin_us), LEAD_IN_SAMPLES)
        return min((stamp.time_us for stamp in earlier), default=self.begin_us)

    @property
    def share_read(self) -> float:
        if not self.read_us:
            return 0
        start_us = max(self.lead_in_us, self.first_us)
        return max(self.read_us - start_us, 0) / max(self.end_us - start_us, 1)

    @property
    def expected_samples(self) -> float:
        seconds = (self.end_us - max(self.begin_us, self.first_us)) / 1e6
        return seconds / max(self._first.sample.interval_s, MIN_INTERVAL_S)

    @property
    def vm_count(self) -> int:
        """At the start of the recording."""
        return len(found.vms) if (found := self._first.sample.reading(VMS).data) else 0

    def first_state(self, vm_patterns: Sequence[str]) -> DiagnosisState:
        recall = Recall(self.recording, vm_patterns)
        state = recall.state_before(self.lead_in_us)
        self._is_estimated = recall.has_estimated
        return state

    def undiagnosed(
        self,
        vm_patterns: Sequence[str],
        from_us: int,
        until_us: int,
        on_loss: Callable[[Loss], None],
    ) -> Iterator[tuple[Entry, Frame]]:
        """The frames of a part. Each loss is reported by the part of the sample before it."""
        has_begun = from_us == self.lead_in_us
        playback = Playback.at(
            self.recording,
            from_us,
            vm_patterns,
            lambda loss: on_loss(loss) if has_begun else None,
            self._skipped,
        )
        for entry, frame in playback.read():
            if entry.time_us > until_us:
                return
            if entry.time_us >= from_us:
                has_begun, is_early = True, entry.time_us < self.begin_us
                self.read_us = entry.time_us
                yield entry._replace(lead_in=True) if is_early else entry, frame
        if has_begun and self._to_the_end and (loss := playback.reader.cursor.unfinished()):
            on_loss(loss)

    def frames(self, vm_patterns: Sequence[str] = ()) -> Iterator[Frame]:
        return (frame for entry, frame in self.read(vm_patterns) if not entry.lead_in)

    def _add_loss(self, loss: Loss) -> None:
        if len(self.losses) < MAX_LOSSES:
            self.losses.append(loss)

    def describe_ambiguous_times(self) -> list[str]:
        return [
            f"the clock was set back, and showed {text} more than once: a range begins at the "
            "first and ends at the last. Times such as +90s and -10m have only one meaning"
            for text in dict.fromkeys(when.text for when in self.repeated)
        ]

    def describe_gaps(self) -> list[str]:
        """What the reading so far has missed: damage, and earlier samples."""
        return [*(f"lost: {line}" for line in self.describe_losses()), *self.describe_estimate()]

    def describe_estimate(self) -> list[str]:
        return [_ESTIMATED] if self._is_estimated else []

    def describe_losses(self) -> list[str]:
        lines = []
        for after_us, what in self.losses:
            later = (e.time_us for e in Reader(self.recording, after_us + 1).read())
            resumes_us = next(later, None)
            since = f"after {self.format_time(after_us)}" if after_us else "at the start"
            until = (
                f"it goes on at {self.format_time(resumes_us)}" if resumes_us else "nothing follows"
            )
            lines.append(f"{what}, {since}; {until}")
        return lines
