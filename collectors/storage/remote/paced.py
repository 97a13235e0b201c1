"""Reads a source less often when it has very many mounts or paths."""

import time
from typing import TypeVar

from vmtop.collectors.base import BlockingCollector, Result

T = TypeVar("T")

ITEMS_PER_S = 200
MAX_PERIOD_S = 5.0  # Half the time for which the model holds a rate.


class PacedCollector(BlockingCollector[T]):
    _last: Result[T] | None = None
    _due_ns = 0

    def read_all(self) -> tuple[Result[T], int]:
        """Returns the reading, and the number of mounts or paths in it."""
        raise NotImplementedError

    def read(self) -> Result[T]:
        if self._last is None or time.monotonic_ns() >= self._due_ns:
            self._last, items = self.read_all()
            period_s = min(items / ITEMS_PER_S, MAX_PERIOD_S) if items > ITEMS_PER_S else 0
            self._due_ns = time.monotonic_ns() + round(period_s * 1e9)
        return self._last
