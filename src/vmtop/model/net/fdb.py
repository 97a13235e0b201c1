"""The forwarding database: its entries, their remote endpoints, and MACs that move."""

import re
from collections import Counter

from msgspec import Struct

from vmtop.model.net.links import LinkIndex, tap_owners
from vmtop.model.spans import Span
from vmtop.sample.net import FLOOD, Fdb, FdbEntry, Neighbours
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


class EndpointRow(Struct, gc=False):
    key: str
    remote: str
    kind: str
    devices: str
    vnis: str | None
    macs: int
    floods: bool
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


def derive_fdb(
    fdb: Fdb, links: LinkIndex, vms: dict[str, Vm], neighbours: Neighbours | None
) -> list[FdbRow]:
    addresses = neighbours.addresses if neighbours else {}
    taps = tap_owners(vms)
    # QEMU gives every VM the same MAC by default.
    uses = Counter(mac for vm in vms.values() for mac in set(vm.macs))
    macs = {mac: vm.name for vm in vms.values() for mac in vm.macs if uses[mac] == 1}
    rows = []
    for key, entry in fdb.entries.items():
        link = links.by_index.get(entry.link)
        vxlan = link.vxlan if link else None
        behind_tap = taps.get(link.name) if link and not entry.state & _PERMANENT else None
        rows.append(
            FdbRow(
                key=key,
                mac=entry.mac,
                device=link.name if link else None,
                bridge=links.name(entry.master),
                vlan=entry.vlan,
                vni=entry.vni or entry.source_vni or (vxlan.vni if vxlan else None),
                remote=entry.remote,
                port=entry.port or (vxlan.port if vxlan and entry.remote else None),
                nexthop=entry.nexthop,
                state=_state(entry),
                flags=",".join(name for bit, name in _FLAGS.items() if entry.flags & bit) or None,
                vm=None if vxlan or entry.remote else behind_tap or macs.get(entry.mac),
                ip=", ".join(addresses.get(entry.mac, ())) or None,
                moves=entry.moves,
                moved_from=entry.last_remote or links.name(entry.last_link),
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


def derive_endpoints(fdb: list[FdbRow]) -> list[EndpointRow]:
    groups: dict[str, list[FdbRow]] = {}
    for row in fdb:
        if endpoint := endpoint_of(row):
            groups.setdefault(endpoint, []).append(row)
    return [
        EndpointRow(
            key=endpoint,
            remote=endpoint,
            kind="next hop"
            if not rows[0].remote
            else "group"
            if _GROUP.match(endpoint)
            else "host",
            devices=", ".join(sorted({row.device or "" for row in rows})),
            vnis=", ".join(map(str, sorted({row.vni for row in rows if row.vni is not None})))
            or None,
            macs=sum(row.mac != FLOOD for row in rows),
            floods=any(row.mac == FLOOD for row in rows),
            external=sum("extern_learn" in (row.flags or "") for row in rows),
            moves=sum(row.moves for row in rows),
        )
        for endpoint, rows in groups.items()
    ]


def _state(entry: FdbEntry) -> str:
    for bit, name in ((_PERMANENT, "permanent"), (_NOARP, "static"), (_STALE, "stale")):
        if entry.state & bit:
            return name
    return "learned"
