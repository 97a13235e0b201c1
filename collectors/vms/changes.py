"""Spares a collector a look at each of a thousand sleeping VMs in every tick."""

import math
from collections.abc import Iterable
from typing import Any

from vmtop.collectors.vms.facts import FactTable
from vmtop.collectors.vms.guest import Guest, Guests

ALL_EVERY_S, MAX_ALL_EVERY_S, VMS_PER_S = 5.0, 15.0, 70


class Changes:
    """Follows some tables of facts. A VM that has run gets new facts in `Guests.threads`."""

    def __init__(self, guests: Guests, *tables: FactTable[Any]) -> None:
        self._guests = guests
        self._listed: tuple[Guest, ...] | None = None
        self._places: dict[str, int] = {}
        self._again = set[str]()  # Other threads add to it.
        self._all_s = -math.inf
        for table in tables:
            table.follow(self._again)

    def take(self, now_s: float) -> tuple[Guest, ...]:
        """The VMs with new facts since the last call, and those of `look_again`. It has
        all VMs if one has started or exited, and every few seconds."""
        keys = {self._again.pop() for _ in range(len(self._again))}
        if (listed := self._guests.all) is not self._listed:
            self._places = {guest.key: place for place, guest in enumerate(listed)}
            self._listed, self._all_s = listed, -math.inf
        if now_s - self._all_s >= min(max(len(listed) / VMS_PER_S, ALL_EVERY_S), MAX_ALL_EVERY_S):
            self._all_s = now_s
            return listed
        places = sorted(self._places[key] for key in keys if key in self._places)
        return tuple(listed[place] for place in places)

    def look_again(self, keys: Iterable[str]) -> None:
        self._again.update(keys)

    def has_all(self, taken: tuple[Guest, ...]) -> bool:
        return taken is self._listed
