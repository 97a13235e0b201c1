"""When a store last completed a request. For one that has no state, that is the sign of health."""

from collections.abc import Mapping


class Completions:
    def __init__(self) -> None:
        self._counts: Mapping[str, int | None] = {}
        self._times_ns: dict[str, int | None] = {}

    def advance(self, counts: Mapping[str, int | None], time_ns: int) -> None:
        times_ns = {}
        for key, count in counts.items():
            old = self._counts.get(key)
            if count is not None and old is not None and count >= old:
                times_ns[key] = time_ns if count > old else self._times_ns.get(key)
        self._counts, self._times_ns = counts, times_ns

    def last_ns(self, key: str) -> int | None:
        return self._times_ns.get(key)
