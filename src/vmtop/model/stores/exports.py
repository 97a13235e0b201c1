"""What remote stores have in common: the names of exports and servers, and signs of health."""

import functools
from collections.abc import Iterable

from vmtop.formatting import format_duration
from vmtop.model.stores.network_disks import endpoint
from vmtop.model.stores.store import Member
from vmtop.sample.remote_stores import Export
from vmtop.sample.vms import Server

# A store that has no state of its own counts as healthy for this long after a reply. NFSv4 renews
# its lease about once a minute.
ANSWER_LASTS_NS = 120 * 10**9
# From the first reading that showed the wait, which began before that.
SILENT_AFTER_S = 1.9


def has_answered(answered_ns: int | None, now_ns: int) -> bool:
    return answered_ns is not None and now_ns - answered_ns < ANSWER_LASTS_NS


def waited_too_long(
    since_ns: int | None, now_ns: int, limit_s: float = SILENT_AFTER_S
) -> str | None:
    """The length of the wait, if it makes a stall."""
    seconds = 0 if since_ns is None else (now_ns - since_ns) / 1e9
    return format_duration(seconds) if seconds >= limit_s else None


def address_of(server: Server | None) -> str | None:
    return endpoint(server.host, server.port) if server and server.host else None


@functools.lru_cache(maxsize=4096)
def export_name(export: Export) -> str:
    """The source as it is written for mount, or else the mount point."""
    hosts = [server.host for server in export.servers if server.host]
    if not hosts:
        return export.path if export.path and export.path != "/" else export.mount
    servers = ",".join(f"[{host}]" if ":" in host else host for host in hosts)
    if export.kind == "cifs":
        return f"//{servers}{export.path or ''}"
    return f"{servers}:{export.path or ''}"


def export_key(export: Export) -> str:
    return f"{export.kind}:{export_name(export)}"


def group_of(export: Export) -> str | None:
    server = export.address or next(iter(export.servers), None)
    return f"{export.kind}:{server.host}" if server else None


def by_export(exports: Iterable[tuple[str, Export]]) -> dict[str, list[str]]:
    """The volumes of each store. An export has several if it is mounted with different options."""
    volumes: dict[str, list[str]] = {}
    for volume, export in exports:
        volumes.setdefault(export_key(export), []).append(volume)
    return volumes


def server_members(export: Export) -> list[Member]:
    only = export.address if len(export.servers) == 1 else None
    return [
        Member("server", server.host or "?", address=address_of(only or server))
        for server in export.servers
    ]
