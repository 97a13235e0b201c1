"""Symptoms, findings and skipped checks. The rules that produce them are in vmtop.diagnosis."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct

from vmtop.sample.labels import identity

USUALLY = "\0"  # A placeholder in a summary for the usual latency.


class Symptom(NamedTuple):
    """A sign of trouble that a rule sees in one frame."""

    kind: str
    cause: str  # Symptoms with the same cause are merged into one finding.
    severity: str
    harm: float  # The share of its time, from 0 to 1, that the first victim loses.
    victims: tuple[str, ...]  # Their labels, worst first.
    culprit: str | None
    summary: str
    evidence: tuple[str, ...]
    advice: str
    command: str
    figure: tuple[str, Hashable, str] | None = None  # A latency in the history: table, key, field.
    needs_a_rise: bool = False  # Report it only if `figure` used to be far lower.
    # If this load rose and `figure` did not, the symptom is harmless.
    load: tuple[str, Hashable, str] | None = None

    @property
    def victim_keys(self) -> tuple[str, ...]:
        return tuple(map(identity, self.victims))

    @property
    def culprit_key(self) -> str | None:
        """The VM's key, or the program's name."""
        return self.culprit and identity(self.culprit)


class FindingRow(Struct, gc=False):
    key: str
    kind: str
    severity: str
    victim: str | None
    culprit: str | None
    summary: str
    evidence: str
    advice: str
    command: str
    duration_s: float
    victims: tuple[str, ...]
    facts: tuple[str, ...]
    since_us: int
    harm: float


class CheckRow(Struct, gc=False):
    key: str
    kinds: str
    lacks: str
    fix: str | None
    source: str
    vms: str | None = None  # None if it holds for the whole host.
    vm_keys: tuple[str, ...] = ()
