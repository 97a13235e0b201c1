"""The forwarding database of bridges and VXLAN devices."""

import itertools
import time
from collections.abc import Hashable

from msgspec.structs import replace

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.net import netlink
from vmtop.collectors.net.fdb_parser import DUMP_REQUEST, RowParser, parse_entry
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import STALE
from vmtop.sample.net import FDB, FLOOD, Fdb, FdbEntry
from vmtop.sample.vms import THREADS

# The kernel's dump is quadratic, so one that no lost event calls for may take only this share of
# the time.
DUMP_SHARE = 0.01
MULTICAST_EVERY_S = 5
REMEMBERED_REMOVALS = 4096  # A controller moves an entry by removing it and adding it again.


def identity(entry: FdbEntry) -> Hashable:
    """An event replaces the row with the same identity: a move sends no removal."""
    if entry.master is not None:
        return entry.master, entry.mac, entry.vlan
    key = entry.link, entry.mac, entry.vlan, entry.source_vni
    if entry.mac[1:2] in "13579bdf" or entry.mac == FLOOD:  # Only groups have several remotes.
        return *key, entry.remote, entry.port, entry.vni, entry.via
    return key


def _with_moves(entry: FdbEntry, old: FdbEntry, in_order: bool) -> FdbEntry:
    if in_order and (entry.link, entry.remote) != (old.link, old.remote):
        return replace(entry, moves=old.moves + 1, last_link=old.link, last_remote=old.remote)
    return replace(entry, moves=old.moves, last_link=old.last_link, last_remote=old.last_remote)


class FdbTable:
    def __init__(self) -> None:
        self.entries: dict[int, FdbEntry] = {}
        self._parser = RowParser()
        self._keys: dict[Hashable, int] = {}
        self._unused_keys = itertools.count()
        self._removed: dict[Hashable, FdbEntry] = {}

    def apply(self, messages: list[netlink.Message], in_order: bool = True) -> set[int]:
        """Return the keys of the entries that were added or renewed. Events that may be older
        than the table are not `in_order`, and count as no move."""
        touched = set()
        for message in messages:
            if message.type in (netlink.NEWNEIGH, netlink.DELNEIGH):
                if (entry := self._parser.parse(message.data)) is None:
                    continue
                name = identity(entry)
                if message.type == netlink.DELNEIGH:
                    self._remove(name)
                    continue
                if (key := self._keys.get(name)) is None:
                    key = self._keys[name] = next(self._unused_keys)
                old = self.entries.get(key) or self._removed.pop(name, None)
                self.entries[key] = _with_moves(entry, old, in_order) if old else entry
                touched.add(key)
        return touched

    def _remove(self, name: Hashable) -> None:
        if entry := self.entries.pop(self._keys.pop(name, -1), None):
            self._removed[name] = entry
            if len(self._removed) > REMEMBERED_REMOVALS:
                del self._removed[next(iter(self._removed))]

    def keep_only(self, keys: set[int]) -> None:
        for key in self.entries.keys() - keys:
            del self._keys[identity(self.entries.pop(key))]


class FdbCollector(BlockingCollector[Fdb]):
    source = FDB
    after = (THREADS,)

    def __init__(self, fs: HostFs) -> None:
        self._fs = fs
        self._events: netlink.Subscription | None = None
        self._table, self._fdb = FdbTable(), Fdb({})
        self._lost = True  # Events were lost.
        self._doubtful = False  # Rows may have changed that send no events.
        self._next_dump_s = self._next_multicast_s = 0.0
        self._multicast: str | None = None

    def read(self) -> Result[Fdb]:
        groups = netlink.NEIGHBOUR_GROUP | netlink.LINK_GROUP
        self._events = self._events or netlink.Subscription(self._fs, groups)
        changed = bool(self._take(self._events.drain()))
        self._watch_multicast()
        if self._lost or (self._doubtful and time.monotonic() >= self._next_dump_s):
            self._dump(self._events)
            changed = True
        if changed and self._table.entries != self._fdb.entries:
            self._fdb = Fdb(self._table.entries.copy())
        if self._lost:
            return Result(self._fdb, STALE, "it changes faster than it can be read")
        return Result(self._fdb, detail=f"entries: {len(self._fdb.entries)}, by netlink events")

    def _take(self, events: netlink.Batch, in_order: bool = True) -> list[netlink.Message]:
        self._lost |= not events.complete
        self._doubtful |= any(m.type in (netlink.NEWLINK, netlink.DELLINK) for m in events.messages)
        self._table.apply(events.messages, in_order)
        return events.messages

    def _watch_multicast(self) -> None:
        """`bridge fdb` also lists the addresses that each link listens to, which send no events."""
        if self._doubtful or time.monotonic() >= self._next_multicast_s:
            groups = read_text(f"{self._fs.own}/net/dev_mcast")
            self._doubtful |= groups != self._multicast
            self._multicast, self._next_multicast_s = groups, time.monotonic() + MULTICAST_EVERY_S

    def _dump(self, events: netlink.Subscription) -> None:
        began_s = time.thread_time()
        rows = netlink.dump(netlink.GETNEIGH, DUMP_REQUEST)
        listed = self._table.apply(rows.messages)
        meanwhile = events.drain()
        self._lost = self._doubtful = False
        # A dump skips rows when others are removed under it. Then what it lacks proves nothing.
        removals = any(
            m.type == netlink.DELNEIGH and parse_entry(m.data) for m in meanwhile.messages
        )
        if rows.complete and meanwhile.complete and not removals:
            self._table.keep_only(listed)
        else:
            self._doubtful = True
        self._take(meanwhile, in_order=False)
        self._next_dump_s = time.monotonic() + (time.thread_time() - began_s) / DUMP_SHARE
