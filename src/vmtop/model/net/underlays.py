"""The link through which a tunnel reaches its remotes."""

import contextlib
import ipaddress
from functools import cached_property

from msgspec.structs import replace

from vmtop.model.net.index import OVS, LinkIndex
from vmtop.sample.net import Fdb, Links, Ovsdb, Route, Routes, Vxlan

MAIN_TABLE = 254

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def first_remotes(fdb: Fdb | None) -> dict[int, str]:
    """One remote of each VXLAN device, by ifindex."""
    entries = reversed(fdb.entries.values()) if fdb else ()
    return {entry.link: entry.remote for entry in entries if entry.remote}


class Underlays:
    def __init__(self, links: LinkIndex, routes: Routes | None, remotes: dict[int, str]) -> None:
        self._links, self._routes, self._remotes = links, routes or Routes((), ()), remotes
        self._routed: dict[str, str | None] = {}

    def of(self, name: str) -> str | None:
        """Also the parent of a VLAN or macvtap."""
        links, link = self._links, self._links.link(name)
        if link and link.lower:
            return links.name(link.lower)
        if (tunnel := link.vxlan if link else links.ovs.tunnels.get(name)) is None:
            return None
        if not link and (egress := links.ovs.ports[name].interfaces[name].egress):
            return egress
        if name not in self._routed:
            remote = self._remotes.get(links.indexes.get(name, 0)) or tunnel.group
            self._routed[name] = links.name(self._route(remote) or self._holder(tunnel))
        return self._routed[name]

    def bind_links(self, links: Links) -> Links:
        """Binds each tunnel to its underlay, so that finding that no longer needs its addresses."""
        bound = {
            index: replace(link, lower=self._links.indexes.get(self.of(link.name) or ""))
            for index, link in links.links.items()
            if link.vxlan and not link.lower
        }
        return replace(links, links=links.links | bound)

    def bind_ports(self, ovsdb: Ovsdb) -> Ovsdb:
        """The same for the tunnels of Open vSwitch."""
        ports = dict(ovsdb.ports)
        for label, port in ovsdb.ports.items():
            for name in port.interfaces.keys() & self._links.ovs.tunnels.keys():
                bound = replace(port.interfaces[name], egress=self.of(name))
                ports[label] = replace(port, interfaces=port.interfaces | {name: bound})
        return replace(ovsdb, ports=ports)

    def shared_device(self, name: str) -> str | None:
        """The kernel's device, such as vxlan_sys_4789, that carries a tunnel of Open vSwitch."""
        return self._shared.get((self._links.ovs.kind(name), self._links.ovs.tunnels[name].port))

    @cached_property
    def _shared(self) -> dict[tuple[str | None, int | None], str]:
        return {
            (link.kind, link.vxlan.port): link.name
            for link in self._links.by_index.values()
            if link.vxlan and self._links.masters.get(link.name) == OVS
        }

    def _holder(self, tunnel: Vxlan) -> int | None:
        return next((a.link for a in self._routes.addresses if a.address == tunnel.local), None)

    def _route(self, remote: str | None) -> int | None:
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(remote or "")
            return next((route.link for network, route in self._main if address in network), None)
        return None

    @cached_property
    def _main(self) -> list[tuple[_Network, Route]]:
        """The main table, in the order of preference."""
        found = []
        for route in (each for each in self._routes.routes or () if each.table == MAIN_TABLE):
            with contextlib.suppress(ValueError):
                found.append((ipaddress.ip_network(f"{route.prefix}/{route.length}"), route))
        return sorted(found, key=lambda each: (-each[1].length, each[1].metric))
