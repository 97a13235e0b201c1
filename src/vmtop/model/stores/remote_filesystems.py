"""CephFS, SMB, FUSE and other filesystems that have no block device."""

from collections.abc import Iterator

from msgspec.structs import replace

from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Spans
from vmtop.model.stores import exports
from vmtop.model.stores.store import FAILED, HEALTHY, STALLED, Store
from vmtop.sample.remote_stores import REMOTE_FILESYSTEMS, FilesystemIo, RemoteFilesystem

MAX_ROUNDING_ERROR = 0.1  # Of a latency that is derived from rounded means.


def find_filesystem_stores(spans: Spans) -> Iterator[Store]:
    if (span := spans.of(REMOTE_FILESYSTEMS)) is None:
        return
    after, before = span.after.volumes, span.before.volumes if span.before else {}
    for key, volumes in exports.by_export((v, each.export) for v, each in after.items()).items():
        export = after[volumes[0]].export
        states = (_health(after[volume], span.time_ns) for volume in volumes)
        health, detail = min(states, key=lambda s: (FAILED, STALLED, HEALTHY, None).index(s[0]))
        waiting = total(after[volume].waiting for volume in volumes)
        store = Store(
            key,
            export.kind,
            exports.export_name(export),
            volumes=tuple(volumes),
            members=tuple(exports.server_members(export)),
            health=health,
            detail=detail,
            group=exports.group_of(export),
            in_flight=None if waiting is None else int(waiting),
        )
        counted = volumes[:1] if export.kind == "cifs" else volumes  # SMB counts by share.
        pairs = [(before[v].io if v in before else None, after[v].io) for v in counted]
        known = [(old, new) for old, new in pairs if old and new]
        yield _with_figures(store, known, span.seconds) if len(known) == len(pairs) else store


def _with_figures(
    store: Store, pairs: list[tuple[FilesystemIo, FilesystemIo]], seconds: float | None
) -> Store:
    if (requests := total(growth(old.requests, new.requests) for old, new in pairs)) is None:
        return store
    spent_us = total(growth(old.total_us, new.total_us) for old, new in pairs)
    # The kernel's running mean is rounded to 1 ns by each request, and to 1 µs when it is printed.
    error_us = sum(new.requests for _, new in pairs) * (1 + requests / 2000)
    if spent_us is not None and error_us > spent_us * MAX_ROUNDING_ERROR:
        spent_us = None
    return replace(
        store,
        ios_per_s=per(requests, seconds),
        bytes_per_s=per(total(growth(old.bytes, new.bytes) for old, new in pairs), seconds),
        errors_per_s=per(total(growth(old.errors, new.errors) for old, new in pairs), seconds),
        await_ms=per(spent_us, requests, 0.001),
    )


def _health(filesystem: RemoteFilesystem, now_ns: int) -> tuple[str | None, str | None]:
    if filesystem.state == "blocklisted":
        return FAILED, "the cluster has blocklisted this client"
    if filesystem.state == "disconnected":
        return STALLED, "the share is disconnected"
    if waited := exports.waited_too_long(filesystem.silent_since_ns, now_ns):
        return STALLED, f"no request has completed for {waited} ({filesystem.waiting} waiting)"
    if filesystem.state == "connected" or exports.has_answered(filesystem.completed_ns, now_ns):
        return HEALTHY, None
    if filesystem.io:
        return None, "no read or write has completed lately, so nothing shows its health"
    if filesystem.waiting is not None:
        return None, "FUSE does not tell the state of what is behind its daemon"
    return None, f"no source tells the state of this {filesystem.export.kind} filesystem"
