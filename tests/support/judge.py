"""Compares what vmtop finds in the recording of an incident with what was staged."""

from pathlib import Path
from typing import NamedTuple

from tests.support.incidents import CASES
from vmtop.playback.feed import Feed
from vmtop.playback.replay import Excerpt
from vmtop.recording.files import FileRecording
from vmtop.recording.marks import NOTE

RECORDINGS = Path(__file__).parents[1] / "fixtures/incidents"
STARTS = ("running", "started")
WITHIN_S = 10


class Verdict(NamedTuple):
    after_s: float | None = None
    mistake: str = ""

    def __str__(self):
        return self.mistake or ("none" if self.after_s is None else f"{self.after_s:.1f}")


def judge(name, start, directory=RECORDINGS):
    """For a vmtop that started in mid-incident, the onset is when its command was run."""
    recording, expected = FileRecording(str(directory / f"{name}.{start}.vmtop")), CASES[name][1]
    feed = Feed(recording)
    feed.settle()
    onset_us = next(timed.time_us for timed in feed.timed_marks() if timed.mark.kind == NOTE)
    correct_from_s = None
    for entry, frame in Excerpt(recording).read():
        after_s = (entry.time_us - onset_us) / 1e6
        found = [(row.kind, row.victim, row.culprit) for row in frame.findings]
        if found and (after_s < 0 or expected.kind is None):
            return Verdict(mistake=f"WRONG: {found} on a healthy host")
        if found[:1] == [expected]:
            correct_from_s = correct_from_s or after_s
        elif correct_from_s or (
            found and found[0] != (*expected[:2], None)
        ):  # The culprit may be named later.
            return Verdict(mistake=f"WRONG: {found} after {after_s:.1f} s")
    if expected.kind and (correct_from_s is None or correct_from_s > WITHIN_S):
        return Verdict(mistake=f"LATE: {correct_from_s}, with {found}")
    return Verdict(correct_from_s)
