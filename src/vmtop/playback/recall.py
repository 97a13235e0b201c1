"""Rebuilds the diagnosis's state at a time of a recording, from a checkpoint if there is one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vmtop.diagnosis import checkpoints, episodes, findings
from vmtop.model.diagnosis_state import DiagnosisState
from vmtop.playback.frame_records import CHECKPOINT_EVERY, checkpoint_in
from vmtop.playback.playback import Playback
from vmtop.recording.reader import VM_HISTOGRAMS, Reader, Skipped
from vmtop.recording.recording import Recording, SampleHeader

# Without checkpoints, a recording is read from its start if that is at most this many samples
# back. Otherwise it is read from ever further back, for as long as a finding reaches that far.
FROM_THE_START = 1800
LOOK_BACK = (120, 960, 3840)
COMPARED_SAMPLES, HEADERS_PER_STEP = 16, 240
CACHE_EVERY, CACHED_STATES = 16, 64
REBUILT_EVERY_US, REBUILT_STATES = 300 * 10**6, 128  # The spacing doubles when there are more.


class Recalled(NamedTuple):
    state: DiagnosisState
    is_final: bool


class Recall:
    """It caches some of the states that it has passed, so that nearby seeks are quick."""

    def __init__(self, recording: Recording, vm_patterns: Sequence[str]) -> None:
        self._recording, self._vm_patterns = recording, tuple(vm_patterns)
        self._states: dict[int, DiagnosisState] = {}  # By the time of the next sample.
        self._rebuilt: dict[int, DiagnosisState] = {}  # The same, in order, from the very start.
        self._rebuilt_every_us = REBUILT_EVERY_US
        self._last_exact: dict[int, DiagnosisState] = {}  # To catch up with a player that plays on.
        self.has_estimated = False  # Whether a state has come from only a part of the recording.
        self._is_cut_short = False  # Whether a finding of the last estimate reaches further back.

    def keep(self, time_us: int, state: DiagnosisState) -> None:
        self._states[time_us] = state
        if len(self._states) > CACHED_STATES:
            del self._states[next(iter(self._states))]

    def state_before(self, time_us: int) -> DiagnosisState:
        """For a reader that cannot correct itself later. An estimate is used only if nothing
        suggests that earlier samples would change it."""
        state = _last(self.steps(time_us))
        if self.has_estimated and (self._is_cut_short or self._has_drifted(state, time_us)):
            state, self.has_estimated = _last(self.exact_steps(time_us)), False
        return state

    def _has_drifted(self, estimate: DiagnosisState, time_us: int) -> bool:
        """Whether the baselines of the recording's start give a finding that the estimate lacks."""
        *_, early = itertools.islice(Reader(self._recording).read(), COMPARED_SAMPLES)
        *_, late = itertools.islice(self._recording.backwards(time_us), COMPARED_SAMPLES)
        start = _last(self._fold(0, early.time_us, is_final=False))
        compared = _last(self._fold(late.time_us, time_us, start, is_final=False))
        return not _standing(compared) <= _standing(estimate)

    def steps(self, time_us: int) -> Iterator[Recalled | None]:
        """Yields ever better states before a sample, and None after each small step."""
        headers, earlier = self._recording.backwards(time_us), list[SampleHeader]()
        for header in itertools.islice(headers, FROM_THE_START + 1):
            earlier.append(header)
            if not len(earlier) % HEADERS_PER_STEP:
                yield None
            if header.time_us in self._states:
                yield from self._fold(header.time_us, time_us, self._states[header.time_us])
                return
            # Near a cached state it is quicker to go on looking for that.
            if len(earlier) == 2 * CHECKPOINT_EVERY and any(h.has_checkpoint for h in earlier):
                break
        if (from_us := self._checkpoint_before(earlier, headers)) is not None:
            yield from self._fold(from_us, time_us)
            return
        for _ in range(0, LOOK_BACK[-1], HEADERS_PER_STEP):
            earlier += itertools.islice(headers, HEADERS_PER_STEP)
            yield None
        is_long = len(earlier) > FROM_THE_START
        self.has_estimated |= is_long
        for count in LOOK_BACK if is_long else (LOOK_BACK[0], FROM_THE_START):
            from_us = earlier[:count][-1].time_us if earlier else time_us
            is_final = len(earlier) <= count or count == LOOK_BACK[-1]
            for each in self._fold(from_us, time_us, is_final=is_final):
                if each and is_long:
                    self._is_cut_short = _reaches(each.state, time_us - from_us)
                    each = each._replace(is_final=is_final or not self._is_cut_short)
                yield each
                if each and each.is_final:
                    return

    def exact_steps(self, time_us: int) -> Iterator[Recalled | None]:
        """Like `steps`, from the start of the recording. It rebuilds checkpoints on its way."""
        known = self._rebuilt | self._last_exact
        from_us = max((each for each in known if each <= time_us), default=0)
        for found in self._fold(from_us, time_us, known.get(from_us), rebuilds=True):
            if found:
                self._last_exact = {time_us: found.state}
            yield found

    def _add_rebuilt(self, time_us: int, state: DiagnosisState) -> None:
        if time_us >= next(reversed(self._rebuilt), 0) + self._rebuilt_every_us:
            self._rebuilt[time_us] = state
        if len(self._rebuilt) > REBUILT_STATES:
            self._rebuilt = dict(list(self._rebuilt.items())[::2])
            self._rebuilt_every_us *= 2

    def _checkpoint_before(
        self, earlier: list[SampleHeader], headers: Iterator[SampleHeader]
    ) -> int | None:
        """The time to start from. A checkpoint holds no symptoms, so for its episodes to have any,
        the reading must start before they last showed."""
        place = next((n for n, header in enumerate(earlier) if header.has_checkpoint), None)
        if place is None:
            return None
        if not (state := stored_state(self._recording, earlier[place], self._vm_patterns)):
            return None
        if seqs := [e.last_seq for e in state.episodes.values() if e.ends_ns >= state.time_ns]:
            place += min(max(state.seq - min(seqs), 0), LOOK_BACK[-1]) + episodes.VOTING_SAMPLES
            earlier += itertools.islice(
                headers, max(place + CHECKPOINT_EVERY + 1 - len(earlier), 0)
            )
        return next((each for each in earlier[place:] if each.has_checkpoint), earlier[-1]).time_us

    def _fold(
        self,
        from_us: int,
        until_us: int,
        state: DiagnosisState | None = None,
        is_final: bool = True,
        rebuilds: bool = False,
    ) -> Iterator[Recalled | None]:
        state, first_seq = state or DiagnosisState(), 0
        if from_us < until_us:
            playback = Playback.at(
                self._recording, from_us, self._vm_patterns, skipped=Skipped(VM_HISTOGRAMS)
            )
            for entry, frame in playback.read():
                if entry.time_us >= until_us:
                    break
                if entry.time_us >= from_us:
                    first_seq = first_seq or frame.sample.seq
                    if is_final and not state.seq % CACHE_EVERY and _is_whole(state, first_seq):
                        self.keep(entry.time_us, state)
                    if rebuilds:
                        self._add_rebuilt(entry.time_us, state)
                    state = findings.step(state, entry.time_us, frame)
                yield None
        yield Recalled(state, is_final)


def _last(steps: Iterator[Recalled | None]) -> DiagnosisState:
    *_, last = filter(None, steps)
    return last.state


def _standing(state: DiagnosisState) -> set[str]:
    return {cause for cause, each in state.episodes.items() if episodes.stands(each, state.time_ns)}


def stored_state(
    recording: Recording, header: SampleHeader, vm_patterns: tuple[str, ...] = ()
) -> DiagnosisState | None:
    entry = next(Reader(recording, header.time_us).read(), None)
    return checkpoints.decode(checkpoint_in(entry.tree), vm_patterns) if entry else None


def _is_whole(state: DiagnosisState, first_seq: int) -> bool:
    """Whether the reading has gone on long enough for every open episode to have its symptoms."""
    seqs = [each.last_seq for each in state.episodes.values() if each.ends_ns >= state.time_ns]
    return min([state.seq, *seqs]) - first_seq >= episodes.VOTING_SAMPLES


def _reaches(state: DiagnosisState, length_us: int) -> bool:
    """Whether an episode may have begun before the samples that were read."""
    first_ns, early_ns = state.time_ns - length_us * 1000, state.time_ns - length_us * 1000 // 2
    return any(
        each.start.began_ns <= early_ns
        if episodes.stands(each, state.time_ns) and not each.recurs
        else episodes.may_have_recurred_before(each, first_ns)
        for each in state.episodes.values()
    )
