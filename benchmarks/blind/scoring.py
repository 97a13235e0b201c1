"""Compares the first finding in a draw's recording with what was staged."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.blind import draws
from benchmarks.blind.draws import Draw
from benchmarks.blind.staging import Truth
from vmtop.diagnosis import findings
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.model.findings import FindingRow
from vmtop.model.frame import Frame
from vmtop.playback.playback import Playback
from vmtop.recording.files import FileRecording

SLOWED = 0.9  # A guest that keeps more of its speed has no incident.
# The kinds whose name does not begin with their layer.
_LAYERS = {
    **dict.fromkeys(("cpu-bound", "lock-bound", "io-error"), draws.DISK),
    **dict.fromkeys(("iothread-starved", "exit-storm"), draws.CPU),
    "swapping": draws.MEMORY,
    "mac-flapping": draws.NET,
    "unresponsive": draws.GUEST,
}


class Score(NamedTuple):
    draw: Draw
    truth: Truth
    first: FindingRow | None  # The first finding that is not an info.
    after_s: float | None

    @property
    def speed(self) -> float:
        return min(self.truth.speeds.values(), default=1)

    @property
    def counts(self) -> bool:
        """An incident must have slowed a guest's own work, and a healthy draw must not have."""
        if self.draw.case.foretells or self.draw.fault == "own-load":
            return True
        return (self.speed >= SLOWED) == self.draw.is_healthy

    @property
    def is_right(self) -> bool:
        """Whether the victim and the layer are."""
        if self.first is None or self.draw.is_healthy:
            return self.first is None and self.draw.is_healthy
        layer = _LAYERS.get(self.first.kind, self.first.kind.partition("-")[0])
        is_after_onset = (self.after_s or 0) >= 0
        return self._is_on_target(self.first) and layer == self.draw.case.layer and is_after_onset

    def _is_on_target(self, row: FindingRow) -> bool:
        """Until a guest is harmed, it is enough to name the part that is at fault."""
        foretells, part = self.draw.case.foretells, self.truth.part
        if row.victim is None:
            return foretells and bool(part) and part in row.summary
        speed = self.truth.speeds.get(row.victim)
        return speed is not None and (speed < SLOWED or foretells)

    @property
    def culprits(self) -> set[str]:
        return set(self.first.culprits) if self.first else set()

    @property
    def is_in_time(self) -> bool:
        return self.is_right and (self.after_s or 0) <= self.truth.due_s - self.truth.onset_s

    def __str__(self) -> str:
        draw, row = self.draw, self.first
        found = f"{row.kind} of {row.victim} after {self.after_s:.0f} s" if row else "nothing"
        found += f", by {row.all_culprits}" if row and row.culprits else ""
        marks = {
            "does not count": not self.counts,
            "WRONG": self.counts and not self.is_right,
            "LATE": self.counts and self.is_right and not self.is_in_time,
            "CULPRIT": self.counts and self.culprits != set(self.truth.culprits),
        }
        cells = (draw.seed, draw.fault, draw.shape, draw.store, f"{self.speed:.0%}", found)
        return f"| {' | '.join(map(str, cells))} | {', '.join(k for k, v in marks.items() if v)} |"


def diagnosed(file: Path, draw: Draw) -> Iterator[Frame]:
    """The draw's own VMs, by today's rules and not by the checkpoints of those that recorded."""
    state, names = DiagnosisState(), [*draw.names, *(f"{name}-*" for name in draw.names)]
    for entry, frame in Playback.at(FileRecording(str(file)), vm_patterns=names).read():
        frame.checkpoint = None
        state = findings.step(state, entry.time_us, frame)
        yield frame


def score(draw: Draw, directory: Path) -> Score:
    truth = msgspec.json.decode((directory / f"{draw.seed}.json").read_bytes(), type=Truth)
    for frame in diagnosed(directory / f"{draw.seed}.vmtop", draw):
        time_s = frame.sample.wall_ns / 1e9
        if time_s <= truth.end_s and (rows := [row for row in frame.findings if row.is_trouble]):
            return Score(draw, truth, rows[0], time_s - truth.onset_s)
    return Score(draw, truth, None, None)


def summary(scores: Sequence[Score]) -> list[str]:
    incidents = [each for each in scores if each.counts and not each.draw.is_healthy]
    healthy = [each for each in scores if each.counts and each.draw.is_healthy]
    blamable = [each for each in incidents if each.truth.culprits]
    figures = {
        "Right victim and layer": [each.is_right for each in incidents],
        "Of those, in time": [each.is_in_time for each in incidents if each.is_right],
        "Right culprits": [each.culprits == set(each.truth.culprits) for each in blamable],
        "A wrong culprit": [bool(each.culprits - set(each.truth.culprits)) for each in incidents],
        "Healthy draws without a warning": [each.is_right for each in healthy],
    }
    return [f"{name}: {sum(results)} of {len(results)}" for name, results in figures.items()]
