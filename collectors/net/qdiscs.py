"""The drops and backlog of each link's qdiscs, which the link's own counters leave out."""

import errno
import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace
from pyroute2.netlink.rtnl import RTM_GETQDISC, RTM_GETTCLASS

from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.net import netlink, raw_netlink
from vmtop.collectors.net.raw_netlink import HEADER
from vmtop.collectors.system.hostfs import HostFs, as_text
from vmtop.sample.core import UNUSED
from vmtop.sample.net import QDISCS, Qdisc, Qdiscs
from vmtop.sample.vms import THREADS

# The kernel holds the RTNL lock while it dumps, so dumps are limited to this share of one CPU.
DUMP_SHARE = 0.01
CALM_SHARE, MAX_CALM_PAUSE_S = 0.0005, 3.5  # While no qdisc drops or holds more packets.

TCMSG = struct.Struct("=4xiII4x")  # The link, the handle and the parent.
STATS = struct.Struct("=12xII8xII")  # struct tc_stats: drops, overlimits, qlen and backlog.
TCA_KIND, TCA_STATS = 1, 3
ROOT, INGRESS = 0xFFFFFFFF, 0xFFFFFFF1
_WITH_CLASSES = ("htb", "hfsc")
_SHAPERS = ("htb", "tbf", "hfsc", "cake", "cbq")


class Row(NamedTuple):
    link: int
    parent: int
    qdisc: Qdisc


def parse_qdisc(body: bytes) -> Row | None:
    """Parses a message without its header. None for a qdisc that holds no packets."""
    spans = raw_netlink.attribute_spans(body, TCMSG.size)
    (start, end), (stats, stats_end) = spans.get(TCA_KIND, (0, 0)), spans.get(TCA_STATS, (0, 0))
    kind = as_text(body[start:end].rstrip(b"\0"))
    if kind in ("", "noqueue") or stats_end - stats < STATS.size:
        return None
    link, handle, parent = TCMSG.unpack_from(body)
    drops, overlimits, packets, size = STATS.unpack_from(body, stats)
    shapes = kind in _SHAPERS and overlimits > 0
    return Row(link, parent, Qdisc(kind, handle, drops, packets, size, shapes=shapes))


def by_link(rows: Iterable[Row]) -> Qdiscs:
    """Only a root's counters are kept. mq sums its queues' when it is dumped, and a classful qdisc
    counts each drop of its children as its own."""
    found, children = Qdiscs({}, {}), dict[int, list[Qdisc]]()
    for link, parent, qdisc in rows:
        if parent == ROOT:
            found.root[link] = qdisc
        elif parent == INGRESS:
            found.ingress[link] = qdisc
        else:
            children.setdefault(link, []).append(qdisc)
    for link, below in children.items():
        if root := found.root.get(link):
            kinds = tuple(sorted({each.kind for each in below} - {root.kind}))
            shapes = root.shapes or any(each.shapes for each in below)
            found.root[link] = replace(root, below=kinds, shapes=shapes)
    return found


class QdiscsCollector(BlockingCollector[Qdiscs]):
    source = QDISCS
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._due_s = fs, 0.0
        self._last: Result[Qdiscs] | None = None
        self._parsed: dict[bytes, Row | None] = {}  # An idle qdisc's message does not change.

    def read(self) -> Result[Qdiscs]:
        netlink.check_namespace(self._fs)
        if self._last is None or time.monotonic() >= self._due_s:
            began_s = time.thread_time()
            bodies, time_ns = _dump(), time.monotonic_ns()
            known = self._parsed
            self._parsed = {b: known[b] if b in known else parse_qdisc(b) for b in bodies}
            qdiscs = by_link(filter(None, self._parsed.values()))
            self._count_classes(qdiscs.root)
            detail = f"links with a queue: {len(qdiscs.root)}"
            cost_s, is_calm = time.thread_time() - began_s, self._last and self._last.data == qdiscs
            pause_s = min(cost_s / CALM_SHARE, MAX_CALM_PAUSE_S) if is_calm else 0
            self._last = Result(qdiscs, detail=detail, time_ns=time_ns)
            self._due_s = time.monotonic() + max(cost_s / DUMP_SHARE, pause_s)
        return self._last

    def _count_classes(self, roots: dict[int, Qdisc]) -> None:
        """Each link takes a dump of its own, so only those that have dropped again are asked."""
        known = self._last.data.root if self._last else {}
        for link, root in roots.items():
            if root.drops and root.kind in _WITH_CLASSES:
                was = known.get(link)
                is_known = was is not None and was.drops == root.drops
                classes = was.classes if was and is_known else _leaf_classes(link, root.handle)
                roots[link] = replace(root, classes=classes)


def _leaf_classes(link: int, qdisc: int) -> int:
    """A link that has gone has none. The classes of the qdiscs below the root are left out."""
    messages = raw_netlink.dump(RTM_GETTCLASS, TCMSG.pack(link, 0, qdisc)).items
    rows = [TCMSG.unpack_from(message.data, HEADER.size) for message in messages]
    return len({handle for _, handle, _ in rows} - {parent for _, _, parent in rows})


def _dump() -> list[bytes]:
    try:
        messages = raw_netlink.dump(RTM_GETQDISC, bytes(TCMSG.size)).items
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            raise Unavailable(UNUSED, "the kernel has no traffic control") from error
        raise
    return [message.data[HEADER.size :] for message in messages]
