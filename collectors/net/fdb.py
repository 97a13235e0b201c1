"""The forwarding database of bridges and VXLAN devices."""

import itertools
import time
from collections.abc import Hashable

from msgspec.structs import replace
from pyroute2.netlink import rtnl

from vmtop.collectors.base import BlockingCollector, Result
from vmtop.collectors.net import fdb_messages, netlink
from vmtop.collectors.net.fdb_parser import RowParser, parse_entry
from vmtop.collectors.net.raw_netlink import RawMessage
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import STALE
from vmtop.sample.net import FDB, FLOOD, Fdb, FdbEntry
from vmtop.sample.vms import THREADS

# The kernel's dump takes quadratic time. Unless events were lost, dumps are limited to this share
# of one CPU.
DUMP_SHARE = 0.01
MULTICAST_EVERY_S = 5
# Removed entries are remembered, because a controller moves one by removing and re-adding it.
MAX_REMOVED_ENTRIES = 4096


def identity(entry: FdbEntry) -> Hashable:
    """A row's key. An event replaces the row with the same key, since a move sends no removal."""
    if entry.master is not None:
        return entry.master, entry.mac, entry.vlan
    key = entry.link, entry.mac, entry.vlan, entry.source_vni
    if entry.mac[1:2] in "13579bdf" or entry.mac == FLOOD:  # Multicast: several remotes.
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

    def apply(self, messages: list[RawMessage], in_order: bool = True) -> set[int]:
        """Return the keys of the entries that were added or renewed. Events that may be older
        than the table are not `in_order`, and count as no move."""
        touched = set()
        for message in messages:
            if message.type in (rtnl.RTM_NEWNEIGH, rtnl.RTM_DELNEIGH):
                if (entry := self._parser.parse(message.data)) is None:
                    continue
                name = identity(entry)
                if message.type == rtnl.RTM_DELNEIGH:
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
            if len(self._removed) > MAX_REMOVED_ENTRIES:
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
        self._events_lost = True  # True until the first dump, too.
        self._may_be_stale = False  # Rows may have changed without an event.
        self._next_dump_s = self._next_multicast_s = 0.0
        self._multicast: str | None = None

    def read(self) -> Result[Fdb]:
        groups = rtnl.RTMGRP_NEIGH | rtnl.RTMGRP_LINK
        self._events = self._events or netlink.Subscription(self._fs, groups)
        changed = bool(self._apply_events(fdb_messages.drain(self._events)))
        self._watch_multicast()
        if self._events_lost or (self._may_be_stale and time.monotonic() >= self._next_dump_s):
            self._dump(self._events)
            changed = True
        if changed and self._table.entries != self._fdb.entries:
            self._fdb = Fdb(self._table.entries.copy())
        if self._events_lost:
            return Result(self._fdb, STALE, "it changes faster than it can be read")
        return Result(self._fdb, detail=f"entries: {len(self._fdb.entries)}, by netlink events")

    def _apply_events(
        self, events: netlink.Batch[RawMessage], in_order: bool = True
    ) -> list[RawMessage]:
        self._events_lost |= not events.complete
        self._may_be_stale |= any(
            m.type in (rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK) for m in events.items
        )
        self._table.apply(events.items, in_order)
        return events.items

    def _watch_multicast(self) -> None:
        """`bridge fdb` also lists the multicast addresses of each link, which send no events."""
        if self._may_be_stale or time.monotonic() >= self._next_multicast_s:
            groups = read_text(f"{self._fs.own}/net/dev_mcast")
            self._may_be_stale |= groups != self._multicast
            self._multicast, self._next_multicast_s = groups, time.monotonic() + MULTICAST_EVERY_S

    def _dump(self, events: netlink.Subscription) -> None:
        began_s = time.thread_time()
        rows = fdb_messages.dump()
        listed = self._table.apply(rows.items)
        meanwhile = fdb_messages.drain(events)
        self._events_lost = self._may_be_stale = False
        # A dump can skip rows if others are removed meanwhile, so a missing row may still exist.
        removals = any(m.type == rtnl.RTM_DELNEIGH and parse_entry(m.data) for m in meanwhile.items)
        if rows.complete and meanwhile.complete and not removals:
            self._table.keep_only(listed)
        else:
            self._may_be_stale = True
        self._apply_events(meanwhile, in_order=False)
        self._next_dump_s = time.monotonic() + (time.thread_time() - began_s) / DUMP_SHARE
