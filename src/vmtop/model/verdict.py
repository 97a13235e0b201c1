"""Whether a host is in trouble, is healthy, or cannot be judged. See vmtop.diagnosis.verdict."""

from typing import NamedTuple

STATUSES = TROUBLE, OK, UNKNOWN = "trouble", "ok", "unknown"

# The reasons for a doubt.
NO_SAMPLES = "no-samples"
BLIND = "blind"
NO_MATCH = "no-match"
DEAD_VM = "dead-vm"
DAMAGED = "damaged"
GAP = "gap"
PENDING = "pending"
TOO_SHORT = "too-short"
REASONS = (NO_SAMPLES, BLIND, NO_MATCH, DEAD_VM, DAMAGED, GAP, PENDING, TOO_SHORT)  # Worst first.


class Doubt(NamedTuple):
    """A reason why the absence of findings does not prove that the host is healthy."""

    reason: str
    detail: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.detail}; fix: {self.fix}" if self.fix else self.detail


class Verdict(NamedTuple):
    has_findings: bool
    doubts: tuple[Doubt, ...] = ()

    @property
    def status(self) -> str:
        return TROUBLE if self.has_findings else UNKNOWN if self.doubts else OK

    @property
    def needs_time(self) -> bool:
        """Whether more samples would resolve every doubt."""
        return bool(self.doubts) and all(d.reason in (PENDING, TOO_SHORT) for d in self.doubts)

    def with_doubts(self, *more: Doubt) -> "Verdict":
        doubts = sorted(dict.fromkeys((*self.doubts, *more)), key=lambda d: REASONS.index(d.reason))
        return self._replace(doubts=tuple(doubts))


def describe_unknown(verdict: Verdict) -> str:
    """One line for the dashboard, which keeps sampling."""
    worst = verdict.doubts[0]
    if worst.reason == TOO_SHORT:
        return "Measuring…"
    return f"Measuring… {worst.detail}" if worst.reason == PENDING else f"Cannot tell: {worst}"
