"""Rebuilds frames from a recording as they were live."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from vmtop.model.frame import Frame, Model
from vmtop.model.spans import HOLD_MS
from vmtop.playback.frame_records import checkpoint_in
from vmtop.recording.reader import NOTHING, Entry, Reader, Skipped
from vmtop.recording.recording import Loss, Recording

MAX_WARM_UP_SAMPLES = 128  # More than HOLD_MS takes at the shortest interval.


def warm_up_times(recording: Recording, time_us: int) -> list[int]:
    """The times of the samples that the frame at `time_us` depends on, newest first."""
    held_ms, times = 0, []
    for stamp in recording.backwards(time_us):
        times.append(stamp.time_us)
        if held_ms >= HOLD_MS or len(times) > MAX_WARM_UP_SAMPLES:
            break
        held_ms += stamp.interval_ms
    return times


def warm_up_from(recording: Recording, time_us: int) -> int:
    return min(warm_up_times(recording, time_us), default=0)


class Playback:
    def __init__(self, reader: Reader, vm_patterns: Sequence[str] = ()) -> None:
        self.reader, self._model = reader, Model(vm_patterns)

    @classmethod
    def at(
        cls,
        recording: Recording,
        time_us: int = 0,
        vm_patterns: Sequence[str] = (),
        on_loss: Callable[[Loss], None] = lambda _: None,
        skipped: Skipped = NOTHING,
    ) -> Self:
        """Starts early enough that the frames from `time_us` on are right."""
        from_us = warm_up_from(recording, time_us)
        return cls(Reader(recording, from_us, on_loss, skipped=skipped), vm_patterns)

    def read(self) -> Iterator[tuple[Entry, Frame]]:
        for entry in self.reader.read():
            frame = self._model.advance(entry.sample)
            frame.clock, frame.checkpoint = self.reader.recording.clock, checkpoint_in(entry.tree)
            yield entry, frame
