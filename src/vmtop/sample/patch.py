"""The difference between two trees of dicts, numbers and strings.

A patch is one of:
    [value]   put this value here
    []        remove this key
    int       add this to the integer that is here
    dict      patch these keys of the dict that is here
"""

from typing import Any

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


def apply(old: Any, patch: Any) -> Any:
    """Return a new tree that shares with `old` all that did not change."""
    kind = type(patch)
    if kind is int and type(old) is int:
        return old + patch
    if kind is list and len(patch) == 1:
        return patch[0]
    if kind is dict and type(old) is dict:
        new = old.copy()
        for key, change in patch.items():
            if type(change) is int and type(was := old.get(key)) is int:  # Most are; spare a call.
                new[key] = was + change
            elif change == []:
                new.pop(key, None)
            else:
                new[key] = apply(old.get(key), change)
        return new
    raise ValueError("a change does not fit the sample before it")
