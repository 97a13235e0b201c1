"""The forwarding database: its entries, their remote endpoints, and MACs that move."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.net.index import LinkIndex
from vmtop.model.net.links import tap_owners
from vmtop.model.spans import Span
from vmtop.sample.net import FLOOD, Fdb, FdbEntry, Neighbours, Vswitchd
from vmtop.sample.vms import Vm

_GROUP = re.compile(r"2(2[4-9]|3\d)\.|ff[0-9a-f]{2}:")
_STALE, _NOARP, _PERMANENT = 0x04, 0x40, 0x80
_FLAGS = {0x02: "self", 0x80: "router", 0x10: "extern_learn", 0x20: "offload", 0x40: "sticky"}


class FdbRow(Struct, gc=False):
    key: int
    mac: str
    device: str | None
    bridge: str | None
    vlan: int | None
    vni: int | None
    remote: str | None
    port: int | None
    nexthop: int | None
    state: str
    flags: str | None
    vm: str | None
    ip: str | None
    moves: int
    moved_from: str | None
    by_port: bool = False  # Its remote is the only one of its port, and no part of the entry.


class EndpointRow(Struct, gc=False):
    key: str
    remote: str
    kind: str
    devices: str
    vnis: str | None
    macs: int | None
    floods: bool | None
    external: int
    moves: int


def is_own_address(entry: FdbEntry) -> bool:
    return bool(entry.state & _PERMANENT) and not (entry.remote or entry.nexthop)


def count_entries(fdb: Fdb) -> Counter[int]:
    """Counts entries by link and by bridge, without a link's own addresses."""
    counts: Counter[int] = Counter()
    for entry in fdb.entries.values():
        if not is_own_address(entry):
            counts[entry.link] += 1
            if entry.master is not None and entry.master != entry.link:
                counts[entry.master] += 1
    return counts


def _mac_owners(vms: dict[str, Vm]) -> dict[str, str]:
    # QEMU gives every VM the same MAC by default.
    uses = Counter(mac for vm in vms.values() for mac in set(vm.macs))
    return {mac: vm.name for vm in vms.values() for mac in vm.macs if uses[mac] == 1}


def derive_fdb(
    fdb: Fdb, links: LinkIndex, vms: dict[str, Vm], neighbours: Neighbours | None
) -> list[FdbRow]:
    addresses = neighbours.addresses if neighbours else {}
    taps, macs, rows = tap_owners(vms), _mac_owners(vms), []
    for key, entry in fdb.entries.items():
        link = links.by_index.get(entry.link)
        vxlan = link.vxlan if link else None
        behind_tap = taps.get(link.name) if link and not entry.state & _PERMANENT else None
        by_port = link is not None and link.kind == "geneve" and not entry.state & _PERMANENT
        remote = vxlan.group if vxlan and by_port else entry.remote
        rows.append(
            FdbRow(
                key=key,
                mac=entry.mac,
                device=link.name if link else None,
                bridge=links.name(entry.master),
                vlan=entry.vlan,
                vni=entry.vni or entry.source_vni or (vxlan.vni if vxlan else None),
                remote=remote,
                port=entry.port or (vxlan.port if vxlan and remote else None),
                nexthop=entry.nexthop,
                state=_state(entry),
                flags=",".join(name for bit, name in _FLAGS.items() if entry.flags & bit) or None,
                vm=None if vxlan or entry.remote else behind_tap or macs.get(entry.mac),
                ip=", ".join(addresses.get(entry.mac, ())) or None,
                moves=entry.moves,
                moved_from=entry.last_remote or links.name(entry.last_link),
                by_port=by_port,
            )
        )
    return rows


def derive_ovs_fdb(
    vswitchd: Vswitchd, links: LinkIndex, vms: dict[str, Vm], neighbours: Neighbours | None
) -> list[FdbRow]:
    addresses = neighbours.addresses if neighbours else {}
    taps, macs, rows = tap_owners(vms), _mac_owners(vms), []
    for key, entry in (vswitchd.macs or {}).items():
        device = links.ovs.name_at(entry.bridge, entry.ofport)
        tunnel = links.ovs.tunnels.get(device or "")
        rows.append(
            FdbRow(
                key=-1 - key,  # The kernel's entries have the other numbers.
                mac=entry.mac,
                device=device,
                bridge=entry.bridge,
                vlan=entry.vlan or None,
                vni=tunnel.vni if tunnel else None,
                remote=tunnel.group if tunnel else None,
                port=tunnel.port if tunnel else None,
                nexthop=None,
                state="static" if entry.static else "learned",
                flags=None,
                vm=None if tunnel else taps.get(device or "") or macs.get(entry.mac),
                ip=", ".join(addresses.get(entry.mac, ())) or None,
                moves=entry.moves,
                moved_from=links.ovs.name_at(entry.bridge, entry.last_ofport),
                by_port=True,
            )
        )
    return rows


def endpoint_of(row: FdbRow) -> str | None:
    return row.remote or (f"next hop {row.nexthop}" if row.nexthop else None)


def moved_keys(span: Span[Fdb] | None) -> dict[int, int]:
    """How often each entry has moved between two readings."""
    if span is None or span.before is None or span.before is span.after or span.held_ms:
        return {}
    old = span.before.entries
    counts = (
        (key, e.moves - (old[key].moves if key in old else e.moves - 1))
        for key, e in span.after.entries.items()
        if e.moves
    )
    return {key: count for key, count in counts if count > 0}


class _Tunnel(NamedTuple):
    """A tunnel with one remote. It has no entry for flooding."""

    device: str
    vni: int | None
    floods: bool | None  # None if flows decide, and no MAC table need show who is behind it.
    has_table: bool


def _fixed_tunnels(links: LinkIndex, vswitchd: Vswitchd | None) -> Iterator[tuple[str, _Tunnel]]:
    for link in links.by_index.values():
        if link.kind == "geneve" and link.vxlan and link.vxlan.group:
            yield link.vxlan.group, _Tunnel(link.name, link.vxlan.vni, True, bool(link.master))
    plain = links.ovs.plain_bridges(vswitchd.normal if vswitchd else None)
    has_macs = vswitchd is not None and vswitchd.macs is not None
    for name, tunnel in links.ovs.tunnels.items():
        if tunnel.group:
            learns = links.ovs.ports[name].bridge in plain
            yield tunnel.group, _Tunnel(name, tunnel.vni, learns or None, learns and has_macs)


def derive_endpoints(
    fdb: list[FdbRow], links: LinkIndex, vswitchd: Vswitchd | None
) -> list[EndpointRow]:
    groups: dict[str, tuple[list[FdbRow], list[_Tunnel]]] = {}
    for row in fdb:
        if endpoint := endpoint_of(row):
            groups.setdefault(endpoint, ([], []))[0].append(row)
    for remote, tunnel in _fixed_tunnels(links, vswitchd):
        groups.setdefault(remote, ([], []))[1].append(tunnel)
    return [_endpoint(endpoint, *group) for endpoint, group in groups.items()]


def _endpoint(endpoint: str, rows: list[FdbRow], tunnels: list[_Tunnel]) -> EndpointRow:
    ways: list[FdbRow | _Tunnel] = [*rows, *tunnels]
    floods = {*(row.mac == FLOOD for row in rows), *(tunnel.floods for tunnel in tunnels)}
    counted = rows or any(tunnel.has_table for tunnel in tunnels)
    kind = "group" if _GROUP.match(endpoint) else "host"
    return EndpointRow(
        key=endpoint,
        remote=endpoint,
        kind="next hop" if rows and not rows[0].remote else kind,
        devices=", ".join(sorted({way.device or "" for way in ways})),
        vnis=", ".join(map(str, sorted({way.vni for way in ways if way.vni is not None}))) or None,
        macs=sum(row.mac != FLOOD for row in rows) if counted else None,
        floods=True if True in floods else None if None in floods else False,
        external=sum("extern_learn" in (row.flags or "") for row in rows),
        moves=sum(row.moves for row in rows),
    )


def _state(entry: FdbEntry) -> str:
    for bit, name in ((_PERMANENT, "permanent"), (_NOARP, "static"), (_STALE, "stale")):
        if entry.state & bit:
            return name
    return "learned"
