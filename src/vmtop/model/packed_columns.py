"""One tick's table, packed to share memory with the previous tick's.

A row keeps its position for as long as it exists, and each column is divided into blocks. When one
VM among a thousand idle ones changes, starts or exits, only one block of each column is stored
anew.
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
    keys: tuple[tuple[Hashable, ...], ...] = ()  # By block. None marks a vacant position.
    cells: tuple[tuple[bytes, ...], ...] = ()  # By column and block.

    def place_of(self, key: Hashable, guess: Place | None = None) -> Place | None:
        if guess and guess.block < len(self.keys):
            keys = self.keys[guess.block]
            if guess.row < len(keys) and keys[guess.row] == key:
                return guess
        places = (Place(b, keys.index(key)) for b, keys in enumerate(self.keys) if key in keys)
        return next(places, None)

    def arrange(self, keys: list[Hashable]) -> list[Hashable]:
        """Known keys keep their positions. New keys fill vacant positions first."""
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
    """The new items, reusing each old object that is equal."""
    if (made := tuple(new)) == old:
        return old
    return (
        *[was if was == now else now for was, now in zip(old, made, strict=False)],
        *made[len(old) :],
    )
