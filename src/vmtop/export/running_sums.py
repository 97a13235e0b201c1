"""Sums of counters that never fall. Prometheus takes a fall for a reset, and then counts the whole
sum as growth."""

import time
from collections.abc import Hashable, Mapping

FORGET_AFTER_S = 3600


class _Sum:
    def __init__(self) -> None:
        self.total, self.used_s = 0, 0.0
        self.parts: dict[int, int] = {}  # Also those that are gone, which may come back.


class RunningSums:
    """A part, such as a thread or a CPU, stays in its sum after it has gone or was reset."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, _Sum] = {}

    def advance(self, key: Hashable, parts: Mapping[int, int]) -> int | None:
        if not parts:
            return None
        known = self._sums[key] = self._sums.get(key) or _Sum()
        for part, now in parts.items():
            was = known.parts.get(part, 0)
            known.total += now - was if now >= was else now
        known.parts.update(parts)
        known.used_s = time.monotonic()
        return known.total

    def forget_unused(self) -> None:
        since_s = time.monotonic() - FORGET_AFTER_S
        self._sums = {key: each for key, each in self._sums.items() if each.used_s > since_s}
