"""The servers and the health of the stores that QEMU itself reaches, from its TCP connections."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from vmtop.formatting import format_duration, name_some
from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Span, Spans
from vmtop.model.stores.means import weighted_mean
from vmtop.model.stores.network_disks import NULL, endpoint
from vmtop.model.stores.store import DEGRADED, HEALTHY, STALLED, Member, Store
from vmtop.model.stores.topology import Servers
from vmtop.sample.monitor import ENDED, MIGRATION
from vmtop.sample.sockets import (
    BRICK,
    CLOSED,
    CONNECTING,
    DEFAULT_PORTS,
    GLUSTER,
    NO_REPLY,
    OSD,
    RBD,
    SERVER,
    SOCKETS,
    UNREACHABLE,
    Peer,
    Sockets,
    Wait,
    role_of,
)
from vmtop.sample.vms import Vm

# An idle iSCSI initiator that answers a ping looks as if it waits, until its own ping 5 s later.
STALLED_AFTER_MS = 6000
_ON_DEMAND = ("http", "https", "ftp", "ftps")  # An idle disk need not have a connection.
_HOLDS_DATA = {RBD: OSD, GLUSTER: BRICK}
_PROBLEMS = {
    NO_REPLY: "no reply from {}",
    UNREACHABLE: "cannot reach {}",
    CONNECTING: "cannot connect to {}",
    CLOSED: "the connection is closed by {}",
}

_Roles = dict[str, dict[int, str]]  # By store, the role of each peer.


@dataclass
class Usage:
    """What the VMs of one store are connected to."""

    roles: dict[int, str] = field(default_factory=dict)  # By peer.
    waits: dict[int, Wait] = field(default_factory=dict)  # The longest for each peer.
    connected: list[str] = field(default_factory=list)  # VMs, by key.
    disconnected: list[str] = field(default_factory=list)


def find_usage(spans: Spans, clients: Mapping[Servers, list[str]]) -> dict[str, Usage]:
    """Has an entry for each store that is reached over TCP."""
    sockets = spans.latest(SOCKETS) or Sockets({}, {})
    usage = {store: Usage() for servers in clients for _, store in servers}
    for servers, all_keys in clients.items():
        keys = [key for key in all_keys if key in sockets.vms]
        # On Ceph a peer's port alone gives its role, so all VMs are matched in one go.
        on_ceph = all(remote.protocol == RBD for remote, _ in servers)
        for group in [keys] if on_ceph else ([key] for key in keys):
            numbers = set[int]().union(*map(sockets.vms.__getitem__, group)) & sockets.peers.keys()
            migrates = not on_ceph and _migrates(spans, group[0])
            roles = _roles(servers, {n: sockets.peers[n] for n in numbers}, migrates)
            for store, found in roles.items():
                _add(usage[store], found, group, sockets)
    return usage


def _add(usage: Usage, roles: dict[int, str], keys: list[str], sockets: Sockets) -> None:
    usage.roles |= roles
    for key in keys:
        is_connected = not roles.keys().isdisjoint(sockets.vms[key])
        (usage.connected if is_connected else usage.disconnected).append(key)
    for key in sockets.waits.keys() & keys:
        for number, wait in sockets.waits[key].items():
            if number in roles and wait.waited_ms >= usage.waits.get(number, wait).waited_ms:
                usage.waits[number] = wait


def _migrates(spans: Spans, key: str) -> bool:
    monitor = spans.monitor_of(key)
    job = monitor.jobs.get(MIGRATION) if monitor else None
    return job is not None and job.status not in ENDED


def _roles(remotes: Servers, peers: dict[int, Peer], migrates: bool) -> _Roles:
    """Matches a VM's peers to its stores. It leaves out a store whose server it cannot tell.

    A server may be configured by name, or may redirect, so its port decides if no address does.
    """
    roles: _Roles = {store: {} for _, store in remotes}
    claimed = {
        (server.host, server.port or DEFAULT_PORTS.get(remote.protocol))
        for remote, _ in remotes
        for server in remote.servers
    }
    guessed: dict[int, set[str]] = {}
    for remote, store in remotes:
        found = {n: role for n, peer in peers.items() if (role := role_of(remote, peer.port))}
        servers = {n for n, role in found.items() if role == SERVER}
        own = {server.host for server in remote.servers}
        if not (chosen := {n for n in servers if peers[n].address in own}):
            chosen = {n for n in servers if (peers[n].address, peers[n].port) not in claimed}
            for number in chosen:
                guessed.setdefault(number, set()).add(store)
        addresses = {peers[number].address for number in chosen}
        for number, role in found.items():
            # libvirt migrates to the same ports that Gluster gives its bricks.
            doubtful = role == BRICK and migrates and peers[number].address not in addresses
            if number in chosen or (role != SERVER and not doubtful):
                roles[store][number] = role
    # Each disk has a connection of its own, but nothing says which.
    contested = [stores for stores in guessed.values() if len(stores) > 1]
    unclear = set[str]().union(*contested) if len(contested) > 1 else set()
    return {store: found for store, found in roles.items() if store not in unclear}


def describe_network(
    store: Store,
    usage: Usage | None,
    span: Span[Sockets] | None,
    vms: Mapping[str, Vm],
    is_busy: bool,
) -> Store:
    """`is_busy` says whether a VM has completed requests on the store in this interval."""
    if store.kind in NULL:
        return replace(store, health=HEALTHY)
    if usage is None:
        return replace(store, detail=f"no source tells the state of this {store.kind} store")
    members = tuple(_members(usage, span)) if span else ()
    data = [each for each in members if each.role in (OSD, BRICK)] or members
    rtt_ms = weighted_mean((m.rtt_ms, m.bytes_per_s) for m in data)
    health, detail = _health(store, usage, members, vms, is_busy)
    return replace(
        store,
        members=members,
        health=health,
        detail=detail,
        rtt_ms=rtt_ms or weighted_mean((m.rtt_ms, m.connections) for m in data),
        retransmits_per_s=total(m.retransmits_per_s for m in members) if members else None,
    )


def _members(usage: Usage, span: Span[Sockets]) -> Iterator[Member]:
    """Those that do not work come first."""
    stalled = {n: wait for n, wait in usage.waits.items() if wait.waited_ms >= STALLED_AFTER_MS}
    peers = span.after.peers
    for number in sorted(
        usage.roles,
        key=lambda n: (n not in stalled, usage.roles[n], peers[n].address, peers[n].port),
    ):
        new, wait = peers[number], usage.waits.get(number)
        old = (span.before.peers.get(number) if span.before else None) or Peer("", 0, 0, 0)
        name = endpoint(new.address, new.port)
        state, works = ("connected", True) if new.connections else (CONNECTING, None)
        if number in stalled:
            state, works = stalled[number].state, False
        yield Member(
            role=usage.roles[number],
            name=name,
            state=state,
            works=works,
            address=name,
            rtt_ms=per(new.rtt_us, 1000),
            retransmits_per_s=per(growth(old.retransmits, new.retransmits), span.seconds),
            bytes_per_s=per(growth(old.moved_bytes, new.moved_bytes), span.seconds),
            connections=new.connections,
            send_queue_bytes=new.send_queue_bytes,
            unacked=new.unacked,
            silent_s=per(new.silent_ms, 1000),
            waited_s=per(wait.waited_ms, 1000) if wait else None,
        )


def _health(
    store: Store, usage: Usage, members: tuple[Member, ...], vms: Mapping[str, Vm], is_busy: bool
) -> tuple[str | None, str | None]:
    if not (usage.connected or usage.disconnected):
        return None, "its TCP connections are unknown"
    role = _HOLDS_DATA.get(store.kind, SERVER)
    if failing := [member for member in members if member.works is False]:
        worst = max(failing, key=lambda member: member.waited_s or 0)
        who = name_some([m.name for m in failing if m.state == worst.state], 2)
        detail = _PROBLEMS.get(worst.state or "", "no reply from {}").format(who)
        detail += f" for {format_duration(worst.waited_s)}" if worst.waited_s else ""
        # Clients go on without monitors and glusterd, until the cluster changes.
        stops_io = any(member.role == role for member in failing) or failing == list(members)
        return STALLED if stops_io and not is_busy else DEGRADED, detail
    if usage.disconnected and not (members and store.kind in _ON_DEMAND):
        names = name_some([vms[key].name for key in usage.disconnected])
        if store.kind in _ON_DEMAND or (is_busy and not usage.connected):
            return None, f"no TCP connection of {names} to it is found"
        return DEGRADED if usage.connected else STALLED, f"{names}: not connected to it"
    if not (is_busy or any(member.works and member.role == role for member in members)):
        return None, f"no VM is connected to any {role} of it"
    # After a start of vmtop, keepalives hide for how long a request has waited.
    silent = [
        m.name for m in members if m.waited_s and 1000 * (m.silent_s or 0) >= STALLED_AFTER_MS
    ]
    if silent and not is_busy:
        return None, f"no reply yet from {name_some(silent, 2)}"
    if not is_busy and any(member.works and member.silent_s is None for member in members):
        return None, "without sock_diag, a server that has stopped looks idle"
    return HEALTHY, None
