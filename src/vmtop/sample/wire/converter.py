"""Converts a series of values, reconverting only the entries that have changed.

Unchanged entries stay the same objects, so later stages can skip them by identity.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

Path = tuple[str, ...]  # The attributes or keys that lead to a dict.

_ABSENT = object()


def _get(node: Any, path: Path) -> Any:
    for step in path:
        node = node.get(step) if type(node) is dict else getattr(node, step, None)
    return node


def _put(node: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    change = {path[0]: _put(_get(node, path[:1]), path[1:], value)}
    return node | change if type(node) is dict else replace(node, **change)


class Converter:
    def __init__(self, convert: Callable[[Any], Any], tables: Sequence[Path]) -> None:
        self._convert, self._tables = convert, tables
        self._given: Any = None
        self._made: Any = None

    def __call__(self, given: Any) -> Any:
        if given is self._given or given == self._given:  # Equal after a recording's key.
            self._given = given
            return self._made
        pruned, grafts = given, []
        for path in self._tables:
            new, old = _get(given, path), _get(self._given, path)
            if type(new) is dict and type(old) is dict:
                was, entries = old.get, () if new is old else new.items()
                differing = {k: v for k, v in entries if (w := was(k, _ABSENT)) is not v and w != v}
                pruned = _put(pruned, path, differing)
                grafts.append((path, new, new is old or list(new) == list(old)))
        made = self._convert(pruned)
        for path, new, same_keys in grafts:
            table, fresh = _get(self._made, path), _get(made, path)
            table = table | fresh if fresh else table
            made = _put(made, path, table if same_keys else {key: table[key] for key in new})
        self._given, self._made = given, made
        return made
