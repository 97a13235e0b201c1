"""The path from each NIC of a VM to the physical network."""

import contextlib
import ipaddress
from collections.abc import Iterator
from typing import NamedTuple

from vmtop.model.net.fdb import FdbRow
from vmtop.model.net.links import OVS, OVS_KIND, Flow, LinkIndex, LinkRow, NicRow
from vmtop.sample.net import Fdb, Link, Routes
from vmtop.sample.vms import Vm

MAX_HOPS = 32
MAIN_TABLE = 254
_HOLDERS = ("bridge", "bond", "team")
_TAPS = ("tun", "macvtap")


class Hop(NamedTuple):
    link: int
    depth: int


class HopRow(Flow):
    key: tuple[str, str, int]
    vm: str
    nic: str
    hop: int
    depth: int
    name: str
    kind: str
    state: str | None = None
    mtu: int | None = None
    detail: str | None = None


class Topology:
    """The links, routes and fdb that paths follow. It is rebuilt only when one of them changes."""

    def __init__(self, links: LinkIndex, routes: Routes | None, fdb: Fdb | None) -> None:
        self._links, self._routes, self._fdb = links.by_index, routes or Routes((), ()), fdb
        self._indexes = links.indexes
        self._ports: dict[int, list[int]] = {}
        for index, link in self._links.items():
            if link.master and link.kind not in _TAPS:
                self._ports.setdefault(link.master, []).append(index)
        self._paths: dict[str, list[Hop]] = {}
        self._underlays: dict[int, int | None] = {}

    def path(self, tap: str) -> list[Hop]:
        if tap not in self._paths:
            index = self._indexes.get(tap)
            self._paths[tap] = self._walk(index, 1, set(), True)[:MAX_HOPS] if index else []
        return self._paths[tap]

    def _walk(self, index: int, depth: int, seen: set[int], enters: bool) -> list[Hop]:
        """Follows a packet from a link. With `enters`, it arrives at a tap or at the far end of a
        veth, and goes on to that link's bridge."""
        if index in seen or index not in self._links or depth > MAX_HOPS:
            return []
        seen.add(index)
        link, hops = self._links[index], [Hop(index, depth)]
        onward = [link.master] if enters and link.master else [self.underlay(index), link.peer]
        for other in filter(None, onward):
            # Several links may share one lower link.
            shared = other not in (link.master, link.peer)
            hops += self._walk(other, depth + 1, set(seen) if shared else seen, other == link.peer)
        for port in self._ports.get(index, ()) if link.kind in _HOLDERS else ():
            branch = self._walk(port, depth + 1, seen, False)
            # A branch that ends at a bridge, as a firewall's does, leads only to other VMs.
            if branch and self._links[branch[-1].link].kind != "bridge":
                hops += branch
        return hops

    def underlay(self, index: int) -> int | None:
        link = self._links[index]
        if link.lower or not link.vxlan:
            return link.lower
        if index not in self._underlays:
            self._underlays[index] = self._routed(index, link)
        return self._underlays[index]

    def _routed(self, index: int, link: Link) -> int | None:
        """A VXLAN that is bound to no device uses the route to its remotes."""
        entries = self._fdb.entries.values() if self._fdb else ()
        remote = next((e.remote for e in entries if e.link == index and e.remote), None)
        best: tuple[int, int, int | None] = (-1, 0, None)
        for route in self._routes.routes or () if remote else ():
            with contextlib.suppress(ValueError):
                network = ipaddress.ip_network(f"{route.prefix}/{route.length}")
                if route.table == MAIN_TABLE and ipaddress.ip_address(remote or "") in network:
                    best = max(best, (route.length, -route.metric, route.link), key=lambda b: b[:2])
        local = link.vxlan.local if link.vxlan else None
        return best[2] or next((a.link for a in self._routes.addresses if a.address == local), None)


def _detail(link: LinkRow, vlan: int | None) -> str | None:
    if link.kind == OVS_KIND:
        return "ovs-vsctl show tells the rest"
    if link.kind == "vxlan":
        vni = "a VNI for each entry" if link.vni is None else f"VNI {link.vni}"
        return f"{vni} to {link.group}" if link.group else vni
    tag = link.vlan or (vlan if link.kind == "bridge" else None)
    return f"VLAN {tag}" if tag else link.addresses


def derive_paths(
    nics: list[NicRow],
    vms: dict[str, Vm],
    links: list[LinkRow],
    fdb: list[FdbRow],
    index: LinkIndex,
    topology: Topology,
) -> Iterator[HopRow]:
    by_name = {link.name: link for link in links}
    vlans = {(row.device, row.mac): row.vlan for row in fdb if row.vlan and row.vm}

    def hop(nic: NicRow, number: int, depth: int, name: str, kind: str, flow: Flow) -> HopRow:
        rates = {field: getattr(flow, field) for field in Flow.__struct_fields__}
        return HopRow((*nic.key, number), nic.vm, nic.name, number, depth, name, kind, **rates)

    for nic in nics:
        first, elsewhere = hop(nic, 0, 0, nic.mac or "guest", "nic", nic), vms[nic.key[0]].netns
        first.detail = "its tap is in another network namespace" if elsewhere else nic.ip
        yield first
        for number, (place, depth) in enumerate([] if elsewhere else topology.path(nic.name), 1):
            if link := by_name.get(index.name(place) or ""):
                name = OVS if link.kind == OVS_KIND else link.name
                kind = "tap" if link.kind == "tun" else link.kind or "hardware"
                row = hop(nic, number, depth, name, kind, Flow() if link.kind == OVS_KIND else link)
                row.detail = _detail(link, vlans.get((nic.name, nic.mac or "")))
                if link.kind != OVS_KIND:
                    row.state, row.mtu = link.state, link.mtu
                yield row
