"""Folds frames into findings: symptoms → episodes → findings, with a state that is carried along."""

from collections.abc import Mapping

from msgspec.structs import replace

from vmtop.diagnosis import baselines, checkpoints, episodes, learning
from vmtop.diagnosis.blind_spots import blind_spots
from vmtop.diagnosis.episodes import NS, Tick
from vmtop.diagnosis.mutes import apply_mutes
from vmtop.diagnosis.rules import explains, rank
from vmtop.diagnosis.storage.fills import fills_of
from vmtop.diagnosis.storage.latency import Latencies
from vmtop.diagnosis.symptoms import find_symptoms
from vmtop.model.diagnosis_state import DiagnosisState, Episode
from vmtop.model.events import INFO, EventRow
from vmtop.model.findings import FindingRow, PendingSymptom, Symptom
from vmtop.model.frame import MAX_MISSING_SAMPLES, Frame
from vmtop.model.history import History

FINDING, FINDING_ENDED = "finding", "finding-ended"
MAX_EPISODES = 1000
SETTLED_S = 8  # A VM that is younger still disturbs the others by starting.


def advance(history: History, time_us: int, frame: Frame) -> History:
    """Adds the frame to the history, and gives it its findings."""
    return history.followed_by(time_us, frame, diagnose(history.state, time_us, frame))


def diagnose(state: DiagnosisState, time_us: int, frame: Frame) -> DiagnosisState:
    """Like `step`, for a frame that is shown: it also lists the checks that were skipped."""
    frame.unchecked = blind_spots(frame)
    return step(state, time_us, frame)


def step(state: DiagnosisState, time_us: int, frame: Frame) -> DiagnosisState:
    """Sets the frame's findings, and returns the state after it."""
    sample, shown = frame.sample, _shown(state.episodes)
    state = frame.state_before = _continued(checkpoints.adopt(state, frame), frame)
    known, usual = state.episodes, replace(state.baselines, fills=fills_of(frame))
    if frame.interval_s:
        latencies = Latencies(frame, baselines.seeded(usual, frame))
        symptoms = [
            symptom
            for symptom in find_symptoms(latencies, known)
            if not symptom.only_sustains or _stands(known.get(symptom.cause), sample.time_ns)
        ]
        known = _extended(known, symptoms, frame)
        usual = learning.learned(latencies, symptoms)
    found = _findings(known, sample.time_ns)
    frame.all_findings = [_row(each, known[each.cause], time_us, frame) for each in found]
    frame.pending = _pending(known, sample.time_ns)
    frame.finding_events = _events(shown, found, known, frame)
    frame.diagnosed = True
    apply_mutes(frame)
    causes = {symptom.cause for symptom in found}
    known = {
        cause: each
        if each.was_shown == (cause in causes)
        else replace(each, was_shown=cause in causes)
        for cause, each in known.items()
    }
    return DiagnosisState(sample.boot_id, sample.run, sample.seq, sample.time_ns, usual, known)


def _continued(state: DiagnosisState, frame: Frame) -> DiagnosisState:
    """A gap ends every episode. The baselines last until the host restarts."""
    sample = frame.sample
    if state.boot_id != sample.boot_id:
        return DiagnosisState(sample.boot_id, sample.run, sample.seq - 1, sample.time_ns)
    follows = 0 < sample.seq - state.seq <= 1 + MAX_MISSING_SAMPLES and state.run == sample.run
    return state if follows and state.time_ns <= sample.time_ns else replace(state, episodes={})


def _stands(episode: Episode | None, time_ns: int) -> bool:
    return episode is not None and episodes.stands(episode, time_ns)


def _extended(
    known: Mapping[str, Episode], symptoms: list[Symptom], frame: Frame
) -> dict[str, Episode]:
    now_ns = frame.sample.time_ns
    is_settled = not symptoms or all((vm.uptime_s or SETTLED_S) >= SETTLED_S for vm in frame.vms)
    began_ns = now_ns - round((frame.interval_s or 0) * NS)
    tick = Tick(frame.sample.seq, began_ns, now_ns, is_settled)
    updated = {s.cause: episodes.extended(known.get(s.cause), s, tick) for s in symptoms}
    kept = [
        (cause, each if now_ns <= each.ends_ns or not each.voters else replace(each, voters=()))
        for cause, each in known.items()
        if cause not in updated and episodes.is_remembered(each, now_ns)
    ]
    kept.sort(key=lambda each: (-each[1].ends_ns, each[0]))
    return updated | dict(kept[:MAX_EPISODES])


def _findings(known: Mapping[str, Episode], time_ns: int) -> list[Symptom]:
    """The standing episodes that no other explains, worst first."""
    voted = [each for each in known.values() if each.voters]
    # A deeper cause that has shown in every frame so far is about to become a finding.
    hints = [
        (each.start.ended_ns, each.voters[0][1])
        for each in voted
        if each.confirmed_ns is None and each.is_unbroken and each.last_ns == time_ns
    ]
    found = [
        agreed
        for each in voted
        if episodes.stands(each, time_ns) and (agreed := episodes.consensus(each))
        if not any(ns <= (each.confirmed_ns or 0) and explains(hint, agreed) for ns, hint in hints)
    ]
    return sorted((one for one in found if not any(explains(o, one) for o in found)), key=rank)


def _pending(known: Mapping[str, Episode], time_ns: int) -> list[PendingSymptom]:
    return [
        PendingSymptom(
            each.voters[-1][1], (time_ns - each.last_ns) / NS, each.seen_s, each.seen_count
        )
        for _, each in sorted(known.items())
        if each.voters and each.confirmed_ns is None
    ]


def _shown(known: Mapping[str, Episode]) -> dict[str, Episode]:
    return {cause: each for cause, each in known.items() if each.was_shown and each.voters}


def _events(
    shown: Mapping[str, Episode], found: list[Symptom], known: Mapping[str, Episode], frame: Frame
) -> list[EventRow]:
    causes, events = {symptom.cause for symptom in found}, []
    for cause in sorted(shown.keys() - causes):
        was = episodes.consensus(shown[cause])
        victim = was.victims[0] if was.victims else None
        events.append(
            EventRow(FINDING_ENDED, f"Over: {was.kind} of {victim or cause}", INFO, victim)
        )
    return events + [
        EventRow(FINDING, row.summary, row.severity, row.victim)
        for row in frame.all_findings
        if row.key not in shown and not known[row.key].was_shown
    ]


def _row(symptom: Symptom, episode: Episode, time_us: int, frame: Frame) -> FindingRow:
    now_ns, summary, facts = frame.sample.time_ns, symptom.summary, symptom.evidence
    if recurrence := episodes.recurrence_of(episode, frame.sample.interval_s):
        summary, facts = f"{summary} {recurrence.sentence}", (recurrence.fact, *facts)
    return FindingRow(
        key=symptom.cause,
        kind=symptom.kind,
        severity=symptom.severity,
        victim=symptom.victims[0] if symptom.victims else None,
        culprit=symptom.culprit,
        summary=summary,
        evidence="; ".join(facts),
        advice=symptom.advice,
        command=symptom.command,
        duration_s=(now_ns - episode.start.began_ns) / NS,
        victims=symptom.victims,
        facts=facts,
        since_us=time_us - (now_ns - episode.start.ended_ns) // 1000,
        harm=symptom.harm,
        culprits=symptom.culprits or ((symptom.culprit,) if symptom.culprit else ()),
        period_s=recurrence.period_s if recurrence else None,
        undo=symptom.undo or None,
    )
