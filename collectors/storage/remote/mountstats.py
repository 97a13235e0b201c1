"""Parses the NFS client's statistics in /proc/PID/mountstats."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.collectors.storage.mounts import unescape
from vmtop.sample.remote_stores import NfsOperation

_HEADER = re.compile(r"(\S*) mounted on (\S+) with fstype nfs4?\b")
_UNUSED = (": 0 0 0 0 0 0 0 0 0", ": 0 0 0 0 0 0 0 0")  # Most of the 70 lines of a mount.
_OPERATION = re.compile(r"\s*([A-Z0-9_]{1,32}):((?: +[0-9]{1,19}){8,9})(?: .*)?")
_TRANSPORT = re.compile(r"xprt:\s*(\w*)((?: [0-9-]{1,20})*)")
_LEASE = re.compile(r"lease_expired=([0-9]+)")
# Where the count of requests sent is. Replies and unmatched replies follow it.
_SENDS_AT = {"udp": 2, "local": 4}
_SENDS_AT_DEFAULT = 5


class Transport(NamedTuple):
    """One connection. Mounts of one server share it, and it outlives some of them."""

    sends: int
    replies: int
    unmatched_replies: int


class PerOperation(NamedTuple):
    text: str
    operations: dict[str, NfsOperation] | None
    bad_lines: int


class MountStats(NamedTuple):
    per_operation: PerOperation
    transports: tuple[Transport, ...]
    lease_expired: bool | None


def split_mounts(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields the source, the mount point and the statistics of each NFS mount."""
    for block in f"\n{text}".split("\ndevice "):
        if match := _HEADER.match(block):
            yield unescape(match[1]), unescape(match[2]), block


def parse_stats(block: str, last: MountStats | None = None) -> MountStats:
    """Operations that have not changed since `last` stay the same object."""
    head, _, tail = block.partition("per-op statistics")
    transports = [_transport(*line) for line in _TRANSPORT.findall(head)]
    lease = _LEASE.search(head)
    return MountStats(
        last.per_operation if last and last.per_operation.text == tail else _per_operation(tail),
        () if None in transports else tuple(filter(None, transports)),
        lease[1] != "0" if lease else None,
    )


def _per_operation(text: str) -> PerOperation:
    lines = (line for line in text.split("\n") if not line.endswith(_UNUSED))
    matches = [_OPERATION.fullmatch(line) for line in lines if ":" in line and line[0] in "\t "]
    operations = {m[1]: NfsOperation(*map(int, m[2].split())) for m in matches if m}
    return PerOperation(text, operations if text else None, matches.count(None))


def _transport(protocol: str, numbers: str) -> Transport | None:
    start = _SENDS_AT.get(protocol, _SENDS_AT_DEFAULT)
    words = [word for word in numbers.split()[start : start + 3] if word.isdecimal()]
    return Transport(*(int(word) % 2**63 for word in words)) if len(words) == 3 else None
