"""Parses the status lines of device-mapper targets, as the kernel's admin guide describes them.

Each parser raises ValueError for a line of another shape.
"""

import re
from collections.abc import Iterator
from itertools import islice

from vmtop.sample.pools import Sync, ThinStatus

_NUMBER = re.compile(r"[0-9]+:[0-9]+")


def _ratio(word: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,18})/([0-9]{1,18})", word)):
        raise ValueError(word)
    return int(match[1]), int(match[2])


def thin_status(words: list[str]) -> ThinStatus:
    if words in (["Fail"], ["Error"]):
        return ThinStatus("fail")
    _, metadata, data, _, mode, *flags = words
    if mode not in ("rw", "ro", "out_of_data_space"):
        raise ValueError(mode)
    queues = "error_if_no_space" not in flags
    return ThinStatus(mode, *_ratio(data), *_ratio(metadata), queues, "needs_check" in flags)


def _take(words: Iterator[str], count: int) -> list[str]:
    if len(taken := list(islice(words, count))) != count:
        raise ValueError("the line ends early")
    return taken


def _counted(words: Iterator[str]) -> list[str]:
    return _take(words, int(*_take(words, 1)))


def multipath_paths(line: list[str]) -> list[tuple[str, str, int]]:
    """The major:minor of each path, its state, and how often it has failed."""
    words, paths = iter(line), []
    _counted(words)  # Features.
    _counted(words)  # The hardware handler.
    groups, next_group = map(int, _take(words, 2))
    for group in range(1, groups + 1):
        _take(words, 1)
        _counted(words)  # The path selector.
        count, extra = map(int, _take(words, 2))
        for _ in range(count):
            number, mark, failures, *_ = _take(words, 3 + extra)
            state = "failed" if mark != "A" else "active" if group == next_group else "standby"
            paths.append((number, state, int(failures)))
    return paths


def raid_images(table: list[str]) -> list[str | None]:
    """The major:minor of the data device in each slot."""
    words = iter(table[1:])
    _counted(words)
    pairs = _take(words, 2 * int(*_take(words, 1)))
    return [word if _NUMBER.fullmatch(word) else None for word in pairs[1::2]]


def raid_status(words: list[str]) -> tuple[str, list[str], Sync | None]:
    """The level, the state of each slot, and the pass that is under way."""
    level, _, marks, ratio, action, *_ = words
    done, total = _ratio(ratio)
    # A resync marks every member "a", and a recovery only those that it rebuilds.
    behind = "in_sync" if set(marks) <= set("aD-") and action != "recover" else "rebuilding"
    states = [{"A": "in_sync", "a": behind, "D": "faulty"}.get(mark, "removed") for mark in marks]
    if action in ("idle", "frozen") or done >= total:
        return level, states, None
    return level, states, Sync("recovery" if action == "recover" else action, done, total)


def lvm_name(mapper_name: str) -> str:
    """VG/LV for a name such as my--vg-data-tpool. LVM doubles the hyphens in each part."""
    match = re.fullmatch(r"((?:[^-]|--)+)-((?:[^-]|--)+)(?:-[a-z]+)?", mapper_name)
    return f"{match[1]}/{match[2]}".replace("--", "-") if match else mapper_name
