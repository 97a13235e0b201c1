"""Caches each VM's rows while its inputs are unchanged, as most are on a large host."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


Inputs = TypeVar("Inputs", bound=_Keyed)
Rows = TypeVar("Rows")


class RowCache(Generic[Inputs, Rows]):
    """Comparing inputs is cheap, because a value that has not changed is the same object."""

    def __init__(self, build: Callable[[Inputs], Rows]) -> None:
        self._build = build
        self._entries: dict[str, tuple[Inputs, Rows]] = {}

    def rows_of(self, all_inputs: Iterable[Inputs]) -> list[tuple[Inputs, Rows]]:
        """Calls need not come in the order of time. Only the last call's VMs are remembered."""
        cached, entries = self._entries, {}
        for inputs in all_inputs:
            entry = cached.get(inputs.key)
            if entry is None or entry[0] != inputs:
                entry = inputs, self._build(inputs)
            entries[inputs.key] = entry
        self._entries = entries
        return list(entries.values())
