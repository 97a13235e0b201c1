"""NFS mounts. The client keeps these statistics in memory, and never asks the server for them."""

import time

from vmtop.collectors.base import Result, Unavailable
from vmtop.collectors.storage.remote.exports import NFS_TYPES, Superblock, SuperblockFinder
from vmtop.collectors.storage.remote.mountstats import MountStats, parse_stats, split_mounts
from vmtop.collectors.storage.remote.paced import PacedCollector
from vmtop.collectors.storage.remote.rpc_queues import QueueTracker, Switches, add_up
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.collectors.vms.guest import Guests
from vmtop.formatting import name_some
from vmtop.sample.core import PARTIAL, UNUSED
from vmtop.sample.remote_stores import NFS, NfsMount, NfsMounts, NfsQueue
from vmtop.sample.vms import Server

_QueueKey = tuple[str, ...] | str  # Its switches, or else the server.


class NfsCollector(PacedCollector[NfsMounts]):
    # It does not wait for discovery, so it reads the queue before this tick's statfs is in it.
    source = NFS
    is_often_absent = True

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs = fs
        self._find = SuperblockFinder(fs, guests, lambda kind: kind in NFS_TYPES)
        self._superblocks: dict[str, Superblock] = {}
        self._switches = Switches(fs)
        self._queue_keys: dict[str, _QueueKey] = {}
        self._trackers: dict[_QueueKey, QueueTracker] = {}
        self._stats: dict[str, MountStats] = {}
        self._mounts: dict[str, NfsMount] = {}

    def read_all(self) -> tuple[Result[NfsMounts], int]:
        if (found := self._find()) is not self._superblocks:
            self._superblocks, self._switches = found, Switches(self._fs)
            self._queue_keys = {volume: self._queue_key(volume) for volume in found}
        if not found:
            self._trackers, self._stats, self._mounts = {}, {}, {}
            raise Unavailable(UNUSED, "no NFS filesystem is mounted")
        stats = self._stats = self._read_stats()
        time_ns = time.monotonic_ns()
        queues = self._read_queues(stats, time_ns)
        self._mounts = {
            volume: self._mount(volume, stats.get(volume), queues.get(volume)) for volume in found
        }
        data = NfsMounts(self._mounts)
        if blind := [m.export.mount for m in self._mounts.values() if m.operations is None]:
            problem = f"mountstats has no statistics of {name_some(blind)}"
        elif bad_lines := sum(each.per_operation.bad_lines for each in stats.values()):
            problem = f"lines not understood: {bad_lines}"
        else:
            return Result(data, detail=f"filesystems: {len(found)}", time_ns=time_ns), len(found)
        return Result(data, PARTIAL, problem, time_ns=time_ns), len(found)

    @property
    def servers(self) -> frozenset[Server]:
        return frozenset(filter(None, (m.export.nfs_server for m in self._mounts.values())))

    def _queue_key(self, volume: str) -> _QueueKey:
        export = self._superblocks[volume].export
        server = export.address or next(iter(export.servers), None)
        host = server.host if server else None
        return self._switches.of(volume, host) or host or volume

    def _read_stats(self) -> dict[str, MountStats]:
        """mountstats has no device numbers, so a mount is found by its source and mount point."""
        tables: dict[str, dict[tuple[str, str], list[str]]] = {}

        def blocks_in(directory: str) -> dict[tuple[str, str], list[str]]:
            if directory not in tables:
                table = tables[directory] = {}
                text = read_text(f"{directory}/mountstats") or ""
                for source, point, block in split_mounts(text):
                    table.setdefault((source, point), []).append(block)
            return tables[directory]

        stats = {}
        for volume, superblock in self._superblocks.items():
            mount = superblock.mounts[0]
            # A copy of /proc may have the file for only one process.
            places = (superblock.directory, *(f"{self._fs.proc}/{n}" for n in ("1", "self")))
            candidates = (blocks_in(place).get((mount.source, mount.point)) for place in places)
            if blocks := next(filter(None, candidates), None):
                block = blocks.pop(0)  # The next is of a mount that covers this one.
                stats[volume] = parse_stats(block, self._stats.get(volume))
        return stats

    def _read_queues(self, stats: dict[str, MountStats], time_ns: int) -> dict[str, NfsQueue]:
        sharers: dict[_QueueKey, list[str]] = {}
        for volume in stats:
            sharers.setdefault(self._queue_keys[volume], []).append(volume)
        queues, trackers = dict[str, NfsQueue](), {}
        for key, volumes in sharers.items():
            # Each version of the protocol has its own connections to a server.
            by_version = {self._superblocks[v].export.version: stats[v].transports for v in volumes}
            transports = [each for shared in by_version.values() for each in shared]
            totals = add_up([stats[volume] for volume in volumes], transports)
            trackers[key] = self._trackers.get(key) or QueueTracker(totals, time_ns)
            counted = self._switches.waiting(key) if isinstance(key, tuple) else None
            queues |= dict.fromkeys(volumes, trackers[key].update(totals, counted, time_ns))
        self._trackers = trackers
        return queues

    def _mount(self, volume: str, stats: MountStats | None, queue: NfsQueue | None) -> NfsMount:
        export, old = self._superblocks[volume].export, self._mounts.get(volume)
        if stats is None:
            return NfsMount(export)
        mount = NfsMount(
            export,
            stats.per_operation.operations,
            queue,
            len(stats.transports),
            stats.lease_expired,
        )
        return old if old and old == mount else mount
