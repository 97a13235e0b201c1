"""Visits processes in turn, and leaves behind one whose files in /proc block."""

import time
from collections.abc import Iterable, Iterator

from vmtop.formatting import name_some

STUCK_AFTER_S = 0.8
MAX_STUCK = 64  # Each keeps a thread.


class Abandoned(Exception):
    """Ends a round that a later one has overtaken."""


class ProcessWalk:
    def __init__(self) -> None:
        self.stuck: set[int] = set()
        self._at: tuple[int, float] | None = None
        self._round = 0

    def over(self, pids: Iterable[int]) -> Iterator[int]:
        """All but those on which an earlier round still waits."""
        own = self._round
        for pid in pids:
            if pid in self.stuck:
                continue
            self._at = pid, time.monotonic()
            try:
                yield pid
            finally:
                if self._round == own:
                    self._at = None
                self.stuck.discard(pid)
            if self._round != own:
                raise Abandoned

    def give_up(self) -> bool:
        """From another thread. If it returns True, a new round may begin."""
        at = self._at
        if at is None or time.monotonic() - at[1] < STUCK_AFTER_S or len(self.stuck) >= MAX_STUCK:
            return False
        self._round += 1
        self.stuck.add(at[0])
        if self._at is not at:  # It went on just now.
            self.stuck.discard(at[0])
        self._at = None
        return True

    def complaint(self) -> str:
        pids = [str(pid) for pid in self.stuck.copy()]
        return f"/proc does not answer for process {name_some(pids)}" if pids else ""
