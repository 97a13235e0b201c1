"""A flight recorder on this host: where the diagnosis starts from, and a history to rewind into."""

import contextlib
import itertools
import os
import threading
from concurrent.futures import Future, wait

from msgspec.structs import replace

from vmtop.errors import VmtopError
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.playback.frame_records import CHECKPOINT_EVERY
from vmtop.playback.recall import stored_state
from vmtop.recording.files import FileRecording
from vmtop.recording.rotation import began_ms
from vmtop.sample.core import Sample

DIRECTORY = "/var/lib/vmtop"
FRESH_NS = 2 * CHECKPOINT_EVERY * 10**9  # An older checkpoint says nothing of what goes on now.
RESUME_NS = 5 * 10**9  # How long an open episode waits for its symptom to show again.
OPEN_S = 1.0  # The screen stands still meanwhile.


class FlightRecorder:
    """Reads on a thread, because the recorder's disk may hang."""

    def __init__(self, directory: str) -> None:
        self._directory, self.is_found = directory, False
        self._state: DiagnosisState | None = None
        self._opening: Future[FileRecording] | None = None
        self.reading = threading.Thread(target=self._read, args=[directory], daemon=True)
        self.reading.start()

    def _read(self, directory: str) -> None:
        with contextlib.suppress(VmtopError, OSError):
            if not (names := [name for name in os.listdir(directory) if began_ms(name)]):
                return
            self.is_found = True
            recording = FileRecording(os.path.join(directory, max(names)))
            headers = itertools.islice(recording.backwards(), CHECKPOINT_EVERY + 1)
            if header := next((each for each in headers if each.has_checkpoint), None):
                self._state = stored_state(recording, header)

    def open(self) -> FileRecording:
        """Raises if that takes long. The next call then waits for the same attempt."""
        if (opening := self._opening) is None:
            opening = self._opening = Future()
            threading.Thread(target=self._open, args=[opening], daemon=True).start()
        if not wait([opening], OPEN_S).done:
            raise VmtopError(f"still reading the flight recorder in {self._directory}; try again")
        self._opening = None
        return opening.result()

    def _open(self, opening: "Future[FileRecording]") -> None:
        try:
            opening.set_result(FileRecording(self._directory))
        except VmtopError as error:
            opening.set_exception(error)

    def take(self, sample: Sample) -> DiagnosisState | None:
        """The state to use before this sample. It is given only once."""
        state = self._state
        if state is None:
            return None
        self._state = None
        if state.boot_id != sample.boot_id or state.time_ns > sample.time_ns:
            return None
        is_fresh = sample.time_ns - state.time_ns <= FRESH_NS
        episodes = {
            cause: replace(
                each,
                ends_ns=max(each.ends_ns, sample.time_ns + RESUME_NS),
                last_seq=sample.seq - 1,
                was_shown=False,
            )
            for cause, each in state.episodes.items()
            if is_fresh and each.was_shown
        }
        return replace(state, run=sample.run, seq=sample.seq - 1, episodes=episodes)
