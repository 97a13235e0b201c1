"""Symptoms, findings and skipped checks. The rules that produce them are in vmtop.diagnosis."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.events import INFO
from vmtop.sample.labels import identity

USUALLY = "\0"  # A placeholder in a summary for the usual latency.


class Advice(NamedTuple):
    text: str
    command: str
    undo: str = ""  # The command that takes back what `command` changes.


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
    advice: str = ""
    command: str = ""
    disk: tuple[str, str] | None = None  # The key of the first victim's slow disk.
    culprits: tuple[str, ...] = ()  # All of them, if there are several.
    is_brief: bool = False  # It is so mild that a wait for a CPU would explain it.
    only_sustains: bool = False  # It keeps a finding going, but is too weak to begin one.
    undo: str = ""

    def advised(self, advice: Advice) -> "Symptom":
        return self._replace(advice=advice.text, command=advice.command, undo=advice.undo)

    def blaming(self, names: Sequence[str]) -> "Symptom":
        return self._replace(culprit=names[0] if names else None, culprits=tuple(names))

    @property
    def victim_keys(self) -> tuple[str, ...]:
        return tuple(map(identity, self.victims))

    @property
    def culprit_key(self) -> str | None:
        """The VM's key, or the program's name."""
        return self.culprit and identity(self.culprit)


class PendingSymptom(NamedTuple):
    """A symptom that has not lasted long enough for a finding."""

    symptom: Symptom
    age_s: float  # Since it last showed.
    seen_s: float
    seen_count: int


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
    culprits: tuple[str, ...] = ()
    period_s: float | None = None
    undo: str | None = None

    @property
    def is_trouble(self) -> bool:
        return self.severity != INFO

    @property
    def all_victims(self) -> str | None:
        return ", ".join(self.victims) or None

    @property
    def all_culprits(self) -> str | None:
        return ", ".join(self.culprits) or None


class CheckRow(Struct, gc=False):
    key: str
    kinds: str
    lacks: str
    fix: str | None
    source: str
    vms: str | None = None  # None if it holds for the whole host.
    vm_keys: tuple[str, ...] = ()
