"""Collects the findings of consecutive frames into episodes, each with a start and an end."""

from dataclasses import dataclass

from vmtop.model.events import CRITICAL, SEVERITIES
from vmtop.model.findings import FindingRow
from vmtop.model.frame import Frame

MAX_EPISODES = 1000


@dataclass
class Episode:
    row: FindingRow  # The latest row that had the episode's worst severity.
    began_us: int
    seen_us: int
    ended: bool = False


class Episodes:
    def __init__(self) -> None:
        self.all: list[Episode] = []
        self._open: dict[str, Episode] = {}

    def take(self, time_us: int, frame: Frame) -> None:
        rows = {row.key: row for row in frame.findings}
        for key in self._open.keys() - rows.keys():
            self._open.pop(key).ended = True
        for key, row in rows.items():
            if episode := self._open.get(key):
                episode.seen_us = time_us
                if SEVERITIES.index(row.severity) <= SEVERITIES.index(episode.row.severity):
                    episode.row = row
                episode.began_us = min(episode.began_us, row.since_us)
            elif len(self.all) < MAX_EPISODES or row.severity == CRITICAL:
                self._open[key] = Episode(row, row.since_us, time_us)
                self.all.append(self._open[key])

    def worst_first(self) -> list[Episode]:
        return sorted(self.all, key=lambda e: (SEVERITIES.index(e.row.severity), -e.row.harm))
