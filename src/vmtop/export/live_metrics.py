"""The Prometheus collector of `vmtop serve`, which exposes the newest frame."""

import threading
import time
from typing import NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from vmtop.export.prometheus import Exposition
from vmtop.export.running_sums import RunningSums
from vmtop.model.frame import Frame
from vmtop.model.verdict import NO_SAMPLES, Doubt, Verdict
from vmtop.playback.live import SILENCE_S

_SILENT = Verdict(False, (Doubt(NO_SAMPLES, "the agent sends no samples"),))


class _Snapshot(NamedTuple):
    time_s: float
    frame: Frame | None = None
    verdict: Verdict = _SILENT


class LiveMetrics(Collector):
    """Scrapes are answered from the newest frame, so they never cause reads of the host."""

    def __init__(self) -> None:
        self._snapshot = _Snapshot(time.monotonic())
        self._sums, self._scraping = RunningSums(), threading.Lock()

    def update(self, frame: Frame, verdict: Verdict) -> None:
        self._snapshot = _Snapshot(time.monotonic(), frame, verdict)

    def clear(self) -> None:
        """Stops exposing the last frame, but keeps counting its age."""
        self._snapshot = _Snapshot(self._snapshot.time_s)

    def collect(self) -> list[Metric]:
        with self._scraping:  # The sums must get the frames in order.
            self._sums.forget_unused()
            return self._expose()

    def _expose(self) -> list[Metric]:
        (time_s, frame, verdict), exposition = self._snapshot, Exposition(self._sums)
        exposition.add("sample_age_seconds", age_s := time.monotonic() - time_s)
        if frame and age_s < frame.sample.interval_s + SILENCE_S:
            exposition.add_verdict(verdict, frame.findings)
            exposition.add_frame(frame)
        else:
            exposition.add_verdict(_SILENT)
        return exposition.metrics()
