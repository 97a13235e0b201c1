"""A table of one moment, packed so that it shares with that of the moment before all that it can.

A row keeps its place for as long as it lasts, and a column is cut into blocks. So a VM that works,
comes or goes among a thousand that sleep costs one block of a column, and not the whole.
"""

import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")

BLOCK = 64  # Rows.


class Place(NamedTuple):
    block: int
    row: int


class Columns(NamedTuple):
    keys: tuple[tuple[Hashable, ...], ...] = ()  # By block. None is a vacant place.
    cells: tuple[tuple[bytes, ...], ...] = ()  # By column and block.

    def place_of(self, key: Hashable, guess: Place | None = None) -> Place | None:
        if guess and guess.block < len(self.keys):
            keys = self.keys[guess.block]
            if guess.row < len(keys) and keys[guess.row] == key:
                return guess
        places = (Place(b, keys.index(key)) for b, keys in enumerate(self.keys) if key in keys)
        return next(places, None)

    def arrange(self, keys: list[Hashable]) -> list[Hashable]:
        """Those that it has stay in their places, and the others take the vacant ones first."""
        old = list(itertools.chain.from_iterable(self.keys))
        if keys == old:
            return old
        wanted, known = set(keys), set(old)
        new = (key for key in keys if key not in known)
        placed = [key if key in wanted else next(new, None) for key in old]
        placed += new
        while placed and placed[-1] is None:
            placed.pop()
        return placed

    def followed_by(self, keys: list[Hashable], cells: Iterable[Iterable[bytes]]) -> "Columns":
        olds = itertools.chain(self.cells, itertools.repeat(()))
        made = Columns(
            sharing(self.keys, map(tuple, in_blocks(keys))),
            sharing(self.cells, map(sharing, olds, cells)),
        )
        return self if made == self else made


def in_blocks(items: list[T]) -> list[list[T]]:
    return [items[start : start + BLOCK] for start in range(0, len(items), BLOCK)]


def sharing(old: tuple[T, ...], new: Iterable[T]) -> tuple[T, ...]:
    """The new items, but the old object wherever it is equal."""
    made = tuple(old[i] if i < len(old) and old[i] == each else each for i, each in enumerate(new))
    return old if made == old else made
