"""The difference between two trees of dicts, numbers and strings.

A patch is one of:
    [value]   put this value here
    []        remove this key
    int       add this to the integer that is here
    dict      patch these keys of the dict that is here
"""

from typing import Any

Parts = bool | dict[str, "Parts"]  # All of a tree, none of it, or some parts by their keys.
Path = tuple[str | None, ...]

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
            elif type(was) is type(value) is int and -_INT64 <= (step := value - was) < _INT64:
                if step:  # The common case, inlined.
                    changes[key] = step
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
    try:
        return _patched({None: old}, {None: patch}, {None: in_place})[None]
    except (KeyError, TypeError) as error:
        raise ValueError("a change does not fit the sample before it") from error


def _patched(old: Any, patch: dict[Any, Any], in_place: Any) -> dict[Any, Any]:
    """Raises KeyError or TypeError if the patch does not fit."""
    if type(old) is not dict:
        raise TypeError
    new = old if in_place is True else old.copy()
    for key, change in patch.items():
        if type(change) is int:
            new[key] += change
        elif type(change) is dict:
            inner = in_place and (in_place is True or in_place.get(key))
            new[key] = _patched(new[key], change, inner)
        elif type(change) is not list or len(change) > 1:
            raise TypeError
        elif change:
            new[key] = change[0]
        else:
            new.pop(key, None)
    return new


def without(tree: Any, parts: Parts) -> Any:
    """A copy of the tree with the given parts replaced by None."""
    if type(parts) is dict and type(tree) is dict:
        return tree | {key: without(tree[key], each) for key, each in parts.items() if key in tree}
    return None if parts is True else tree


def empty(node: Any, path: Path) -> None:
    """Empties the dicts at `path`, in a tree or in a patch. None in a path is any key."""
    if type(node) is not dict:
        return
    if not path:
        node.clear()
    elif path[0] is None:
        for child in node.values():
            empty(child, path[1:])
    else:
        empty(node.get(path[0]), path[1:])
