"""Follows a VM's packets from its tap through bridges, bonds and tunnels."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from vmtop.model.net.index import OVS_KIND, TUNNEL_KINDS, LinkIndex
from vmtop.model.net.ovs import UNTAGGED, Vlans, carries, vlans_from
from vmtop.model.net.underlays import Underlays
from vmtop.sample.net import Routes

MAX_HOPS = 32
MAX_STEPS = 1000  # In one walk, including the branches that lead nowhere.
MAX_TUNNELS = 4  # More that differ only in their remote and VNI are one hop.

_HOLDERS = ("bridge", "bond", "team")
_TAPS = ("tun", "macvtap")
_VHOST_USER = "dpdkvhostuser"


class Hop(NamedTuple):
    name: str
    depth: int
    certain: bool = True  # False behind a bridge whose flows choose the port.
    vlans: Vlans | None = None  # Only for a bridge of Open vSwitch.
    others: int = 0  # The number of tunnels that it also stands for.


class Topology:
    """It is rebuilt only when the links, the routes or the tunnels' remotes change."""

    def __init__(
        self,
        links: LinkIndex,
        routes: Routes | None,
        remotes: dict[int, str],
        plain_bridges: frozenset[str],
    ) -> None:
        self.links, self.plain_bridges = links, plain_bridges
        self.underlays = Underlays(links, routes, remotes)
        self._paths: dict[str, list[Hop]] = {}
        self._tunnels: dict[str, list[str]] = {}
        self._exits: dict[str, list[tuple[str, int]]] = {}

    def path(self, tap: str) -> list[Hop]:
        if tap not in self._paths:
            self._paths[tap] = _Walk(self).enter(Hop(tap, 1), set())[:MAX_HOPS]
        return self._paths[tap]

    def whole_path(self, tap: str) -> list[Hop]:
        """Also the way from a NIC's firewall bridge to a shared bridge that has no uplink."""
        hops = self.path(tap)
        ports = self._all_ports.get(hops[1].name, []) if len(hops) == 2 else []
        if len(ports) != 1 or self._tap_counts[hops[1].name] > 1:
            return hops
        beyond = self.path(peer) if (peer := self.peer(ports[0])) else []
        return [*hops, Hop(ports[0], 3), *(hop._replace(depth=hop.depth + 3) for hop in beyond)]

    def patched_to(self, bridge: str, vlans: Vlans) -> list[str]:
        """The other bridges of Open vSwitch that packets reach from this one through patch ports.
        A path leaves out those that have no uplink."""
        ovs, reached = self.links.ovs, [(bridge, vlans)]
        for near, tags in reached:
            for name in (name for name, _ in self.exits(near) if ovs.kind(name) == "patch"):
                is_carried = near not in self.plain_bridges or carries(ovs.ports[name], tags)
                if is_carried and (far := ovs.across(name, tags)):
                    entrance = ovs.ports[far[0]]
                    if all(entrance.bridge != seen for seen, _ in reached):
                        reached.append((entrance.bridge, vlans_from(entrance, far[1])))
        return [name for name, _ in reached[1:]]

    @cached_property
    def _tap_counts(self) -> Counter[str | None]:
        taps = (link for link in self.links.by_index.values() if link.kind in _TAPS)
        return Counter(self.links.name(tap.master) for tap in taps)

    def tunnels_of(self, tap: str) -> list[str]:
        """The tunnels that certainly carry the tap's packets."""
        if tap not in self._tunnels:
            hops = self.path(tap)
            self._tunnels[tap] = [h.name for h in hops if h.certain and self.is_tunnel(h.name)]
        return self._tunnels[tap]

    def is_tunnel(self, name: str) -> bool:
        return name in self.links.ovs.tunnels or self.kind(name) in TUNNEL_KINDS

    def kind(self, name: str | None) -> str | None:
        return link.kind if (link := self.links.link(name)) else None

    def kernel_master(self, name: str | None) -> str | None:
        return self.links.name(link.master) if (link := self.links.link(name)) else None

    def peer(self, name: str) -> str | None:
        return self.links.name(link.peer) if (link := self.links.link(name)) else None

    @cached_property
    def _all_ports(self) -> dict[str | None, list[str]]:
        ports: dict[str | None, list[str]] = {}
        for link in self.links.by_index.values():
            if link.master and link.kind not in _TAPS:
                ports.setdefault(self.links.name(link.master), []).append(link.name)
        return ports

    def _is_dead_end(self, name: str | None) -> bool:
        """Whether it is the only uplink of a bridge of taps, such as a firewall's. A host has one
        for each NIC, so they are left out once rather than followed from every tap."""
        bridge = self.kernel_master(name)
        return self.kind(bridge) == "bridge" and self._all_ports.get(bridge) == [name]

    @cached_property
    def ports(self) -> dict[str | None, list[str]]:
        """The ports of the kernel's bridges and bonds that may lead off the host."""
        return {
            master: [name for name in names if not self._is_dead_end(self.peer(name))]
            for master, names in self._all_ports.items()
            if self.kind(master) in _HOLDERS
        }

    def exits(self, bridge: str) -> list[tuple[str, int]]:
        """The same for Open vSwitch, each with the number of other tunnels that it stands for."""
        if bridge not in self._exits:
            ovs, groups = self.links.ovs, dict[Hashable, list[str]]()
            names = filter(self._may_lead_out, ovs.members.get(bridge, ()))
            for name in sorted(names, key=lambda name: (name in ovs.tunnels, name)):
                key: Hashable = name
                if tunnel := ovs.tunnels.get(name):
                    port, underlay = ovs.ports[name], self.underlays.of(name)
                    is_ipv6 = ":" in (tunnel.group or "")
                    key = ovs.kind(name), tunnel.port, underlay, is_ipv6, port.tag, port.trunks
                groups.setdefault(key, []).append(name)
            self._exits[bridge] = []
            for alike in groups.values():
                few = [(name, 0) for name in alike[: MAX_TUNNELS + 1]]
                self._exits[bridge] += (
                    few if len(few) <= MAX_TUNNELS else [(alike[0], len(alike) - 1)]
                )
        return self._exits[bridge]

    def _may_lead_out(self, name: str) -> bool:
        ovs = self.links.ovs
        if all(each.ofport is None for each in ovs.ports[name].interfaces.values()):
            return False
        if (kind := ovs.kind(name) or "") == "internal":
            return self.kind(self.kernel_master(name)) == "bridge" and not self._is_dead_end(name)
        is_of_a_vm = kind.startswith(_VHOST_USER) or self.kind(name) in _TAPS
        return not (is_of_a_vm or self._is_dead_end(self.peer(name)))


_Seen = set[str | tuple[str]]  # A bridge of Open vSwitch has the name of one of its ports.


def _below(hop: Hop, name: str) -> Hop:
    return Hop(name, hop.depth + 1, hop.certain)


class _Walk:
    def __init__(self, topology: Topology) -> None:
        self._topology, self._links, self._ovs = topology, topology.links, topology.links.ovs
        self._steps = 0

    def _visit(self, hop: Hop, seen: _Seen) -> bool:
        self._steps += 1
        key = hop.name if hop.vlans is None else (hop.name,)
        if key in seen or hop.depth > MAX_HOPS or self._steps > MAX_STEPS:
            return False
        seen.add(key)
        is_link = hop.name in self._links.indexes or hop.name in self._ovs.ports
        return is_link or hop.vlans is not None

    def enter(self, hop: Hop, seen: _Seen) -> list[Hop]:
        """The packet arrives at a tap, at the far end of a veth, or at an internal port."""
        master = self._topology.kernel_master(hop.name)
        is_port = self._ovs.kind(hop.name) not in (None, "internal")
        to_ovs = is_port and self._topology.kind(master) in (None, OVS_KIND)
        if not (to_ovs or master):
            return self._send(hop, seen)
        if not self._visit(hop, seen):
            return []
        if to_ovs or not master:
            return [hop, *self._switch(hop, hop.name, UNTAGGED, seen)]
        return [hop, *self._send(_below(hop, master), seen)]

    def _send(self, hop: Hop, seen: _Seen) -> list[Hop]:
        """The packet is sent on a link."""
        if not self._visit(hop, seen):
            return []
        topology, hops = self._topology, [hop]
        if self._ovs.kind(hop.name) == "internal":
            if hop.name != self._ovs.ports[hop.name].bridge:
                return [hop, *self._switch(hop, hop.name, UNTAGGED, seen)]
            # A bridge's own port and the bridge are one hop.
            return [
                hop,
                *self._switch(hop._replace(depth=hop.depth - 1), hop.name, UNTAGGED, seen)[1:],
            ]
        if hop.name in self._ovs.tunnels and (device := topology.underlays.shared_device(hop.name)):
            hops.append(_below(hop, device))
        if lower := topology.underlays.of(hop.name):
            hops += self._send(_below(hops[-1], lower), set(seen))  # Other links may share it.
        if peer := topology.peer(hop.name):
            hops += self.enter(_below(hop, peer), seen)
        slaves = self._ovs.ports[hop.name].interfaces if self._ovs.kind(hop.name) == "bond" else ()
        for port in slaves or topology.ports.get(hop.name, ()):
            hops += self._leading_out(self._send(_below(hop, port), seen))
        return hops

    def _switch(self, above: Hop, entrance: str, arriving: Vlans, seen: _Seen) -> list[Hop]:
        """The packet enters a bridge of Open vSwitch through one of its ports."""
        port = self._ovs.ports[entrance]
        is_plain = port.bridge in self._topology.plain_bridges
        vlans = vlans_from(port, arriving) if is_plain else UNTAGGED
        bridge = Hop(port.bridge, above.depth + 1, above.certain, vlans)
        if not self._visit(bridge, seen):
            return []
        hops = [bridge]
        for name, others in self._topology.exits(port.bridge):
            out = self._ovs.ports[name]
            if out is port or (is_plain and not carries(out, vlans)):
                continue
            hop = Hop(name, bridge.depth + 1, above.certain and is_plain, others=others)
            if (kind := self._ovs.kind(name)) != "patch":
                branch = (self.enter if kind == "internal" else self._send)(hop, seen)
            elif far := self._ovs.across(name, vlans):
                branch = [hop, *self._switch(hop, *far, seen)]
            else:
                continue
            hops += self._leading_out(branch)
        return hops

    def _leading_out(self, branch: list[Hop]) -> list[Hop]:
        """A branch that ends at a bridge, as a firewall's does, leads only to other VMs."""
        if not branch or any(self._topology.is_tunnel(hop.name) for hop in branch):
            return branch
        last = branch[-1]
        ends_inside = last.vlans is not None or self._ovs.kind(last.name) == "patch"
        return [] if ends_inside or self._topology.kind(last.name) == "bridge" else branch
