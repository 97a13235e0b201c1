"""Counts the requests that wait for an NFS server, and notes when they stopped completing.

mountstats counts a request only when it completes, so a stopped server looks like an idle one.
"""

import functools
import os
import re
from typing import NamedTuple

from vmtop.collectors.storage.remote.mountstats import MountStats, Transport
from vmtop.collectors.storage.remote.values import server_at
from vmtop.collectors.system.hostfs import HostFs, list_dir, read_link, read_text
from vmtop.sample.remote_stores import IO_OPERATIONS, NfsQueue

# The mean number of requests in progress below which completed ones do not explain a queue.
IDLE_DEPTH = 0.25


class Switches:
    """sysfs has one switch for each set of connections, since Linux 5.14. Its queue_len is an
    atomic counter, and includes requests that wait for a connection."""

    def __init__(self, fs: HostFs) -> None:
        self._fs, self._directory = fs, f"{fs.sys}/kernel/sunrpc/xprt-switches"

    def of(self, volume: str, address: str | None) -> tuple[str, ...]:
        """Before Linux 6.5 nothing links a mount to its switch, so all to its address count."""
        if link := read_link(f"{self._fs.sys}/fs/nfs/{volume}/nfs_client/switch"):
            return (os.path.basename(link),)
        return tuple(sorted(name for name, to in self._addresses.items() if address in to))

    @functools.cached_property
    def _addresses(self) -> dict[str, set[str | None]]:
        return {switch: self._peers(switch) for switch in list_dir(self._directory)}

    def _peers(self, switch: str) -> set[str | None]:
        directory = f"{self._directory}/{switch}"
        transports = (name for name in list_dir(directory) if name.startswith("xprt-"))
        servers = (server_at(read_text(f"{directory}/{name}/dstaddr")) for name in transports)
        return {server.host for server in servers if server}

    def waiting(self, switches: tuple[str, ...]) -> int | None:
        texts = (read_text(f"{self._directory}/{name}/xprt_switch_info") for name in switches)
        counts = [re.search(r"^queue_len=([0-9]{1,9})$", text or "", re.M) for text in texts]
        return sum(int(each[1]) for each in counts if each) if counts and all(counts) else None


class Totals(NamedTuple):
    """Of all mounts that share a queue."""

    completed: int
    io_requests: int
    execute_ms: int
    replies: int
    unanswered: int | None  # Sent without a reply, whether it is still awaited or not.
    given_up: int  # At most this many of those are known to be no longer awaited.
    lease_expired: bool


def add_up(mounts: list[MountStats], transports: list[Transport]) -> Totals:
    tables = (mount.per_operation.operations or {} for mount in mounts)
    operations = [item for table in tables for item in table.items()]
    repeated = sum(op.transmissions - op.requests + op.timeouts for _, op in operations)
    return Totals(
        completed=sum(op.requests for _, op in operations),
        io_requests=sum(op.requests for name, op in operations if name in IO_OPERATIONS),
        execute_ms=sum(op.execute_ms for _, op in operations),
        replies=sum(each.replies for each in transports),
        unanswered=max(sum(t.sends - t.replies for t in transports), 0) if transports else None,
        given_up=repeated + sum(each.unmatched_replies for each in transports),
        lease_expired=any(mount.lease_expired for mount in mounts),
    )


class QueueTracker:
    """Follows one queue from reading to reading."""

    def __init__(self, totals: Totals, time_ns: int) -> None:
        self._last, self._last_ns = totals, time_ns
        self._lost = totals.given_up
        self._queue = NfsQueue()

    def update(self, totals: Totals, counted: int | None, time_ns: int) -> NfsQueue:
        """`counted` is the queue's length from sysfs."""
        old, queue = self._last, self._queue
        depth = (totals.execute_ms - old.execute_ms) * 1e6 / max(time_ns - self._last_ns, 1)
        self._last, self._last_ns = totals, time_ns
        # A soft mount also completes requests without a reply, by failing them.
        answered = (
            totals.completed > old.completed
            if totals.unanswered is None
            else totals.replies > old.replies
        )
        estimated = self._estimate(old, totals, answered and depth < IDLE_DEPTH)
        waiting = estimated if counted is None else counted
        # Without sysfs, a request that waits for a connection shows only in the expired lease.
        waits = bool(waiting) or (counted is None and totals.lease_expired)
        stuck = bool(counted) and totals.io_requests == old.io_requests and depth < IDLE_DEPTH
        self._queue = NfsQueue(
            waiting,
            time_ns if answered else queue.answered_ns,
            (queue.silent_since_ns or time_ns) if waits and not answered else None,
            (queue.stuck_since_ns or time_ns) if stuck else None,
        )
        return self._queue

    def _estimate(self, old: Totals, new: Totals, nearly_idle: bool) -> int | None:
        """Each request that was sent again or given up stays in sends - replies for ever."""
        if new.unanswered is None:
            return None
        self._lost = min(self._lost + max(new.given_up - old.given_up, 0), new.unanswered)
        if nearly_idle and new.unanswered == old.unanswered:  # Later requests have passed them.
            self._lost = new.unanswered
        return new.unanswered - self._lost
