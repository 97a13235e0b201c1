"""Spares a collector a look at each of a thousand sleeping VMs in every tick."""

import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

from vmtop.collectors.vms.facts import FactTable
from vmtop.collectors.vms.guest import Guest, Guests

ALL_EVERY_S = 5.0


class Changes:
    """Follows some tables of facts. A VM that has run gets new facts in `Guests.threads`."""

    def __init__(self, guests: Guests, *tables: FactTable[Any]) -> None:
        self._guests, self._tables = guests, tables
        self._listed: tuple[Guest, ...] | None = None
        self._keys: list[str] = []
        self._seen: list[list[object]] = []
        self._again = set[str]()
        self._all_s = -math.inf

    def take(self, now_s: float) -> tuple[Guest, ...]:
        """The VMs with new facts since the last call, and those of `look_again`. It has
        all VMs if one has started or exited, and every few seconds."""
        listed, seen = self._guests.all, self._seen
        if listed is not self._listed:
            self._listed, self._keys, self._all_s = listed, [g.key for g in listed], -math.inf
        self._seen = [table.of_each(self._keys) for table in self._tables]
        again, self._again = self._again, set()
        if now_s - self._all_s >= ALL_EVERY_S:
            self._all_s = now_s
            return listed
        for old, new in zip(seen, self._seen, strict=True):
            again.update(itertools.compress(self._keys, map(operator.is_not, old, new)))
        return tuple(itertools.compress(listed, map(again.__contains__, self._keys)))

    def look_again(self, keys: Iterable[str]) -> None:
        self._again.update(keys)

    def has_all(self, taken: tuple[Guest, ...]) -> bool:
        return taken is self._listed
