"""Iterates over processes, and skips those whose files in /proc block."""

import time
from collections.abc import Iterable, Iterator

from vmtop.formatting import name_some

STUCK_AFTER_S = 0.8
MAX_STUCK = 64  # Each holds a blocked thread.


class Abandoned(Exception):
    """Ends a pass that was abandoned while it was blocked."""


class ProcessWalk:
    def __init__(self) -> None:
        self.stuck: set[int] = set()
        self._current: tuple[int, float] | None = None
        self._pass = 0

    def over(self, pids: Iterable[int]) -> Iterator[int]:
        """Yields the pids, except those on which an earlier pass is still blocked."""
        this_pass = self._pass
        for pid in pids:
            if pid in self.stuck:
                continue
            self._current = pid, time.monotonic()
            try:
                yield pid
            finally:
                if self._pass == this_pass:
                    self._current = None
                self.stuck.discard(pid)
            if self._pass != this_pass:
                raise Abandoned

    def abandon_if_stuck(self) -> bool:
        """Called from another thread. If it returns True, a new pass may begin."""
        current = self._current
        if (
            current is None
            or time.monotonic() - current[1] < STUCK_AFTER_S
            or len(self.stuck) >= MAX_STUCK
        ):
            return False
        self._pass += 1
        self.stuck.add(current[0])
        if self._current is not current:  # The pass has just moved on.
            self.stuck.discard(current[0])
        self._current = None
        return True

    def describe_stuck(self) -> str:
        pids = [str(pid) for pid in self.stuck.copy()]
        return f"/proc does not answer for process {name_some(pids)}" if pids else ""
