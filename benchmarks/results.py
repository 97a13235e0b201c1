"""A row of the table that `make benchmark` prints."""

from typing import NamedTuple

HEADING = "| Measure | vmtop | Compared with | Its figure | Ratio | Target |\n" + "|---" * 6 + "|"


class Line(NamedTuple):
    measure: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None  # The highest ratio that passes.

    @property
    def met(self) -> bool:
        return self.target is None or self.ours <= self.target * self.theirs

    def __str__(self) -> str:
        ours, theirs = (f"{n:,.{0 if n >= 50 else 2}f}" for n in (self.ours, self.theirs))
        theirs = theirs if self.peer else ""
        ratio = f"{self.ours / self.theirs:.2f}" if self.theirs >= 0.01 else ""
        aim = "" if self.target is None else f"{self.target:.2g}{'' if self.met else ', missed'}"
        return f"| {self.measure} | {ours} | {self.peer} | {theirs} | {ratio} | {aim} |"
