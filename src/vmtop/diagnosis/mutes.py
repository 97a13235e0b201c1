"""Findings that the user has muted. They are still diagnosed, recorded and counted."""

from typing import NamedTuple

from vmtop.model.findings import FindingRow, Symptom
from vmtop.model.frame import Frame, matches_vm
from vmtop.model.vms.rows import mark_victims
from vmtop.sample.labels import key_of


class Mute(NamedTuple):
    kind: str | None = None  # None for every kind.
    vm: str | None = None  # A pattern as for --vm; None for every VM.


MUTES: list[Mute] = []  # The config file and the dashboard's keys change it.


def is_muted(row: FindingRow | Symptom) -> bool:
    """A finding with several victims is muted only if it is for all of them."""
    patterns = [mute.vm for mute in MUTES if mute.kind in (None, row.kind)]
    if None in patterns or not patterns:
        return bool(patterns)
    names = [each for each in patterns if each]
    return bool(row.victims) and all(matches_vm(victim, names) for victim in row.victims)


def mute(row: FindingRow) -> None:
    MUTES.extend(Mute(row.kind, key_of(victim)) for victim in row.victims or (None,))


def apply_mutes(frame: Frame) -> None:
    frame.findings = [row for row in frame.all_findings if not is_muted(row)]
    frame.muted = len(frame.all_findings) - len(frame.findings)
    mark_victims(frame.vms, frame.findings)
