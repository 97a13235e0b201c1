"""The difference between two trees of dicts, numbers and strings.

A patch is one of:
    [value]   put this value here
    []        remove this key
    int       add this to the integer that is here
    dict      patch these keys of the dict that is here
"""

from typing import Any

Parts = bool | dict[str, "Parts"]  # All of a tree, none of it, or some parts by their keys.

_INT64 = 2**63
_ABSENT = object()


def diff(old: Any, new: Any) -> Any:
    if type(old) is dict and type(new) is dict:
        changes: dict[Any, Any] = {}
        kept = len(new)
        for key, value in new.items():
            if (was := old.get(key, _ABSENT)) is value:
                continue
            if was is _ABSENT:
                changes[key], kept = [value], kept - 1
            elif was != value:
                changes[key] = diff(was, value)
        if kept < len(old):
            changes |= {key: [] for key in old if key not in new}
        return changes
    if type(old) is int and type(new) is int and -_INT64 <= new - old < _INT64:
        return new - old
    return [new]


def apply(old: Any, patch: Any, in_place: Parts = False) -> Any:
    """Return a new tree that shares with `old` all that did not change. The parts that are
    `in_place` are changed in `old` itself, which is faster."""
    kind = type(patch)
    if kind is int and type(old) is int:
        return old + patch
    if kind is list and len(patch) == 1:
        return patch[0]
    if kind is dict and type(old) is dict:
        new = old if in_place is True else old.copy()
        for key, change in patch.items():
            # The common case, inlined.
            if type(change) is int and type(was := new.get(key)) is int:
                new[key] = was + change
            elif type(change) is list and len(change) == 1:
                new[key] = change[0]
            elif change == []:
                new.pop(key, None)
            else:
                inner = in_place.get(key, False) if type(in_place) is dict else in_place
                new[key] = apply(new.get(key), change, inner)
        return new
    raise ValueError("a change does not fit the sample before it")


def without(tree: Any, parts: Parts) -> Any:
    """A copy of the tree with the given parts replaced by None."""
    if type(parts) is dict and type(tree) is dict:
        return tree | {key: without(tree[key], each) for key, each in parts.items() if key in tree}
    return None if parts is True else tree
