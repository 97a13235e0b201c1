"""A frame with its time and its history."""

from typing import NamedTuple

from vmtop.diagnosis.verdict import judge
from vmtop.model.frame import Frame
from vmtop.model.history import History
from vmtop.model.verdict import TOO_SHORT, Doubt, Verdict


class Position(NamedTuple):
    """Everything that a screen is drawn from."""

    time_us: int  # On the recording's timeline; 0 for the preview, which is not recorded.
    frame: Frame
    history: History

    @property
    def verdict(self) -> Verdict:
        verdict = judge(self.frame, self.history.all_points)
        if self.frame.diagnosed:
            return verdict
        return verdict.with_doubts(Doubt(TOO_SHORT, "the earlier samples are still being read"))
