"""The frame and the history that the dashboard shows."""

import time
from collections.abc import Callable, Sequence

from vmtop.model.frame import Frame, Model
from vmtop.model.history import History
from vmtop.sample.core import Sample

SILENCE_S = 3.0  # Beyond the interval.


class Feed:
    def __init__(self, set_interval: Callable[[float], None], vm_patterns: Sequence[str]) -> None:
        self._set_interval = set_interval
        self._model = Model(vm_patterns)
        self._now: tuple[Frame | None, History] = None, History()
        self._frozen: tuple[Frame | None, History] | None = None
        self._heard_s = time.monotonic()
        self._failure = ""
        self.interval_s = 0.0

    @property
    def frame(self) -> Frame | None:
        return (self._frozen or self._now)[0]

    @property
    def history(self) -> History:
        return (self._frozen or self._now)[1]

    @property
    def paused(self) -> bool:
        return self._frozen is not None

    @property
    def alarm(self) -> str:
        """Why the figures on screen are not those of now."""
        silent_s = time.monotonic() - self._heard_s
        if not self._failure and silent_s > self.interval_s + SILENCE_S:
            return f"No word from the agent for {silent_s:.0f} s. These figures are old."
        return self._failure

    def receive(self, sample: Sample) -> None:
        frame = self._model.advance(sample)
        self._now = frame, self._now[1].extended(frame)
        self._heard_s, self.interval_s = time.monotonic(), self.interval_s or sample.interval_s

    def fail(self, reason: str) -> None:
        self._failure = f"{reason[:1].upper()}{reason[1:]}. These figures are old."

    def toggle_pause(self) -> None:
        self._frozen = None if self._frozen else self._now

    def set_interval(self, interval_s: float) -> None:
        self._heard_s = time.monotonic()
        self.interval_s = interval_s
        self._set_interval(interval_s)
