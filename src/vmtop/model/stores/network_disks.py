"""The disks that QEMU itself reaches over the network, and which of them share a store."""

import re
from collections.abc import Iterable, Iterator

from vmtop.model.stores.store import Store
from vmtop.sample.sockets import DEFAULT_PORTS, GLUSTER, ISCSI, NBD, RBD
from vmtop.sample.vms import Drive, Remote, Server, is_on_the_network

NULL = ("null-co", "null-aio")  # They keep no data.
_TARGETS = (ISCSI, "iser")  # Their names are unique, whatever the portal.
_CLUSTERS = (RBD, GLUSTER)  # Any of several servers leads to the same data.
_AUTHORITY = re.compile(r"\[?(.*?)\]?(?::([0-9]{1,5}))?", re.DOTALL)


def remote_of(drive: Drive) -> Remote | None:
    """Recordings of earlier releases have only the file's name."""
    if drive.remote or drive.file is None or not is_on_the_network(drive.file):
        return drive.remote
    scheme, _, rest = drive.file.partition(":")
    protocol, servers = scheme.partition("+")[0], tuple[Server, ...]()
    if protocol == "json":
        return None
    if rest.startswith("//"):
        authority, _, rest = rest[2:].partition("/")
        if authority and (match := _AUTHORITY.fullmatch(authority)):
            servers = (Server(match[1], int(match[2]) if match[2] else None),)
    elif protocol == NBD:  # Of nbd:HOST:PORT, they kept the host.
        servers, rest = (Server(rest),) * (rest != "unix"), ""
    if protocol in (*_TARGETS, *_CLUSTERS):
        pool, _, image = rest.rpartition("/") if protocol == RBD else rest.partition("/")
        return Remote(protocol, servers, pool or None, image or None)
    return Remote(protocol, servers, None, rest or None)


def endpoint(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _server_name(remote: Remote) -> str:
    """Leaves out the default port, so that both spellings of a server are equal."""
    server = remote.servers[0] if remote.servers else Server()
    port = None if server.port == DEFAULT_PORTS.get(remote.protocol) else server.port
    return endpoint(server.host, port) if server.host else server.socket or ""


def image_name(remote: Remote) -> str | None:
    """Pool and image, target and LUN, or server and export."""
    place, image = remote.pool or _server_name(remote), (remote.image or "").lstrip("/")
    return "/".join(filter(None, (place, image))) or None


def find_network_stores(remotes: Iterable[Remote]) -> dict[Remote, Store]:
    """A store is what disks compete for: a Ceph pool, a Gluster volume, a target or a server."""
    stores: dict[Remote, Store] = {}
    pools: dict[tuple[str, str], list[Remote]] = {}
    for remote in dict.fromkeys(remotes):
        if remote.protocol in _CLUSTERS:
            # Namespaces share their pool's OSDs. An anonymized name may begin with a slash.
            pool = (remote.pool or "").partition("/")[0] or remote.pool or ""
            pools.setdefault((remote.protocol, pool), []).append(remote)
        elif remote.protocol in _TARGETS and remote.pool:
            stores[remote] = _store(remote.protocol, remote.pool, f"{ISCSI}:{remote.pool}")
        else:
            parts = (_server_name(remote), remote.pool)
            stores[remote] = _store(remote.protocol, "/".join(filter(None, parts)))
    for (protocol, pool), members in pools.items():
        clusters = _clusters(members)
        for remote in members:
            name = pool
            if len(clusters) > 1 and (own := set(_hosts(remote))):
                name = f"{min(next(each for each in clusters if each & own))}/{pool}"
            stores[remote] = _store(protocol, name)
    return stores


def _store(protocol: str, name: str, group: str | None = None) -> Store:
    return Store(f"qemu-{protocol}:{name}", protocol, name or protocol, group=group)


def _hosts(remote: Remote) -> Iterator[str]:
    return filter(None, (server.host or server.socket for server in remote.servers))


def _clusters(remotes: list[Remote]) -> list[frozenset[str]]:
    """Disks that have a server in common are in one cluster."""
    clusters: list[frozenset[str]] = []
    for hosts in filter(None, {frozenset(_hosts(remote)) for remote in remotes}):
        joined = hosts.union(*(each for each in clusters if each & hosts))
        clusters = [*(each for each in clusters if not each & hosts), joined]
    return clusters
