"""Parses the NFS client's statistics in /proc/PID/mountstats."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.collectors.storage.mounts import unescape
from vmtop.collectors.storage.remote.values import to_number
from vmtop.sample.remote_stores import NfsOperation

_HEADER = re.compile(r"(?:device (\S+)|no device) mounted on (\S+) with fstype nfs4?\b")
_USED_OPERATION = re.compile(r"^[\t ]+([A-Z0-9_]{1,32}): +(?!0 )(.*)$", re.MULTILINE)
# Where the count of requests sent is. Replies and unmatched replies follow it.
_SENDS_AT = {"udp": 2, "local": 4}
_SENDS_AT_DEFAULT = 5


class Transport(NamedTuple):
    """One connection. Mounts of one server share it, and it outlives some of them."""

    sends: int
    replies: int
    unmatched_replies: int


class MountStats(NamedTuple):
    operations: dict[str, NfsOperation] | None
    transports: tuple[Transport, ...]
    lease_expired: bool | None
    bad_lines: int


def split_mounts(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields the source, the mount point and the statistics of each NFS mount."""
    for block in re.split(r"\n(?=device |no device )", text):
        if match := _HEADER.match(block):
            yield unescape(match[1] or ""), unescape(match[2]), block


def parse_stats(block: str) -> MountStats:
    head, has_operations, tail = block.partition("per-op statistics")
    operations = {name: _operation(line) for name, line in _USED_OPERATION.findall(tail)}
    transports = list(map(_transport, re.findall(r"^\s*xprt:(.*)$", head, re.MULTILINE)))
    lease = re.search(r"\blease_expired=([0-9]+)", head)
    return MountStats(
        {name: each for name, each in operations.items() if each} if has_operations else None,
        () if None in transports else tuple(filter(None, transports)),
        lease[1] != "0" if lease else None,
        [*operations.values(), *transports].count(None),
    )


def _numbers(words: list[str]) -> list[int]:
    """Empty if any is not a number."""
    numbers = [number for number in map(to_number, words) if number is not None]
    return numbers if len(numbers) == len(words) else []


def _operation(line: str) -> NfsOperation | None:
    numbers = _numbers(line.split()[:9])
    return NfsOperation(*numbers) if len(numbers) >= 8 else None


def _transport(line: str) -> Transport | None:
    protocol, *words = line.split() or [""]
    start = _SENDS_AT.get(protocol, _SENDS_AT_DEFAULT)
    numbers = _numbers(words[start : start + 3])
    return Transport(*numbers) if len(numbers) == 3 else None
