"""NFS exports, with the figures of nfsiostat in total and by operation."""

import functools
import operator
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import astuple, replace

from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Span, Spans
from vmtop.model.stores import exports
from vmtop.model.stores.remote_disks import portal_members
from vmtop.model.stores.store import HEALTHY, STALLED, Store
from vmtop.sample.remote_stores import (
    IO_OPERATIONS,
    NFS,
    PORTALS,
    READS_AND_WRITES,
    NfsMount,
    NfsMounts,
    NfsOperation,
)

STUCK_AFTER_S = 4.9  # For a shorter time, a light load of metadata can look the same by chance.

_UNUSED = NfsOperation(0, 0, 0, 0, 0, 0, 0, 0, 0)


class NfsOperationRow(Struct, gc=False):
    key: str
    store_key: str
    store: str
    operation: str
    ops_per_s: float | None = None
    bytes_per_s: float | None = None
    await_ms: float | None = None
    queue_ms: float | None = None
    rtt_ms: float | None = None
    retransmits_per_s: float | None = None
    timeouts_per_s: float | None = None
    errors_per_s: float | None = None


_Growth = list[tuple[str, NfsOperation]]  # Of each operation of each volume.


def find_nfs_stores(spans: Spans) -> Iterator[Store]:
    if (span := spans.of(NFS)) is None:
        return
    portals = portal_members(spans.of(PORTALS))
    for key, volumes in _by_export(span.after).items():
        mounts = [span.after.volumes[volume] for volume in volumes]
        export, grown = mounts[0].export, _growth(span, volumes)
        states = (_health(mount, span.time_ns) for mount in mounts)
        health, detail = min(states, key=lambda state: (STALLED, HEALTHY, None).index(state[0]))
        store = Store(
            key,
            export.kind,
            exports.export_name(export),
            volumes=tuple(volumes),
            health=health,
            detail=detail,
            group=exports.group_of(export),
            tcp=portals.get(export.nfs_server),
            in_flight=max(
                (m.queue.waiting for m in mounts if m.queue and m.queue.waiting is not None),
                default=None,
            ),
        )
        if grown is not None:
            store = _with_figures(store, grown, span.seconds, _counts_errors(mounts[0]))
        members = (
            replace(
                member,
                state=export.version and f"NFSv{export.version}",
                works=None if health is None else health == HEALTHY,
                connections=mounts[0].connections or None,
                rtt_ms=store.rtt_ms,
                retransmits_per_s=store.retransmits_per_s,
            )
            for member in exports.server_members(export)
        )
        yield replace(store, members=tuple(members))


def derive_nfs_operations(spans: Spans) -> list[NfsOperationRow]:
    rows: list[NfsOperationRow] = []
    if (span := spans.of(NFS)) is None:
        return rows
    for key, volumes in _by_export(span.after).items():
        mounts = [span.after.volumes[volume] for volume in volumes]
        name, grown = exports.export_name(mounts[0].export), _growth(span, volumes)
        for operation in dict.fromkeys(op for mount in mounts for op in mount.operations or ()):
            row = NfsOperationRow(f"{key} {operation}", key, name, operation)
            if grown is not None:
                _add_figures(row, [each for op, each in grown if op == operation], span.seconds)
            if not _counts_errors(mounts[0]):
                row.errors_per_s = None
            rows.append(row)
    return rows


def _by_export(mounts: NfsMounts) -> dict[str, list[str]]:
    return exports.by_export((volume, mount.export) for volume, mount in mounts.volumes.items())


def _growth(span: Span[NfsMounts], volumes: Iterable[str]) -> _Growth | None:
    """None if any of the volumes is new, or was mounted anew. Leaves out idle operations."""
    grown: _Growth = []
    for volume in volumes:
        old, new = span.before and span.before.volumes.get(volume), span.after.volumes[volume]
        if not old or old.operations is None or new.operations is None:
            return None
        if old is new:
            continue
        if old.export.servers != new.export.servers or old.operations.keys() - new.operations:
            return None
        for name, after in new.operations.items():
            if (before := old.operations.get(name, _UNUSED)) == after:
                continue
            counts = [
                (b or 0) - (a or 0) for a, b in zip(astuple(before), astuple(after), strict=True)
            ]
            if min(counts) < 0:
                return None
            grown.append((name, NfsOperation(*counts)))
    return grown


def _sum(first: NfsOperation, second: NfsOperation) -> NfsOperation:
    return NfsOperation(*map(operator.add, astuple(first), astuple(second)))


def _add_figures(row: NfsOperationRow, grown: list[NfsOperation], seconds: float | None) -> None:
    op = functools.reduce(_sum, grown or [_UNUSED])
    row.ops_per_s = per(op.requests, seconds)
    row.bytes_per_s = per(op.sent_bytes + op.received_bytes, seconds)
    row.await_ms = per(op.execute_ms, op.requests)
    row.queue_ms, row.rtt_ms = per(op.queue_ms, op.requests), per(op.rtt_ms, op.requests)
    row.retransmits_per_s = per(growth(op.requests, op.transmissions), seconds)
    row.timeouts_per_s, row.errors_per_s = per(op.timeouts, seconds), per(op.errors, seconds)


def _with_figures(
    store: Store, grown: _Growth, seconds: float | None, counts_errors: bool
) -> Store:
    data, every = NfsOperationRow("", "", "", ""), NfsOperationRow("", "", "", "")
    _add_figures(data, [each for op, each in grown if op in READS_AND_WRITES], seconds)
    _add_figures(every, [each for _, each in grown], seconds)
    # Other operations fail in normal use, as LOOKUP does for a file that does not exist.
    errors = total(each.errors for op, each in grown if op in IO_OPERATIONS)
    return replace(
        store,
        ios_per_s=data.ops_per_s,
        bytes_per_s=data.bytes_per_s,
        await_ms=data.await_ms,
        queue_ms=data.queue_ms,
        rtt_ms=data.rtt_ms,
        retransmits_per_s=every.retransmits_per_s,
        timeouts_per_s=every.timeouts_per_s,
        errors_per_s=per(errors, seconds) if counts_errors else None,
    )


def _counts_errors(mount: NfsMount) -> bool:
    return next(iter((mount.operations or {}).values()), _UNUSED).errors is not None


def _health(mount: NfsMount, now_ns: int) -> tuple[str | None, str | None]:
    if (queue := mount.queue) is None or mount.operations is None:
        return None, "mountstats has no statistics of this mount"
    waiting = f"{queue.waiting} waiting" if queue.waiting else "lease expired"
    if waited := exports.waited_too_long(queue.silent_since_ns, now_ns):
        return STALLED, f"the server has not answered for {waited} ({waiting})"
    if waited := exports.waited_too_long(queue.stuck_since_ns, now_ns, STUCK_AFTER_S):
        return STALLED, f"the server answers, but has completed no I/O for {waited} ({waiting})"
    if exports.has_answered(queue.answered_ns, now_ns):
        return HEALTHY, None
    if queue.silent_since_ns is not None:
        return None, f"the server has not answered yet ({waiting})"
    if mount.lease_expired is False:
        return HEALTHY, None
    return None, "the mount is idle, so nothing shows whether the server answers"
