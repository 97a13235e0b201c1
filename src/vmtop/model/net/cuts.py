"""The link at which a VM's path to its network is interrupted."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from vmtop.model.net.bonds import FAILED, roles_of
from vmtop.model.net.index import OVS, OVS_KIND
from vmtop.model.net.topology import Hop, Topology
from vmtop.sample.net import Bond, Link, Routes
from vmtop.sample.vms import Vm

DOWN, NO_CARRIER = "down", "no-carrier"  # As a link's state.
NO_SLAVE, LEFT, DELETED, NOT_ADDED = "no-slave", "left", "deleted", "not-added"
STRAY = "stray"  # A tap that has no bridge, address or route, and is not known to need any.

# Proxmox and OpenStack name a NIC's tap, its firewall bridge and their veth pair after one id.
_FIREWALL_BRIDGES = (
    (re.compile(r"(?:tap|fwln)(\d+)[io](\d+)"), r"fwbr\1i\2"),
    (re.compile(r"(?:tap|qvb)([0-9a-f]{8}-[0-9a-f]{2})"), r"qbr\1"),
)
_ALWAYS_BRIDGED = re.compile(r"tap\d+i\d+|fwpr\d+p\d+|qvo[0-9a-f]{8}-[0-9a-f]{2}")
_INNER_END = re.compile(r"fwln\d+i\d+|qvb[0-9a-f]{8}-[0-9a-f]{2}")
_LOCAL_KINDS = ("tun", "veth", "virtual", "dummy", "bridge", OVS_KIND)
_LOCAL_TABLE = 255  # Older kernels give every link a unicast route for IPv6 multicast there.


class Cut(NamedTuple):
    link: str
    why: str
    bridge: str | None = None  # The one that it belongs in, if it is not there and that is known.

    def __str__(self) -> str:
        what = {
            DOWN: "is down",
            NO_CARRIER: "has no carrier",
            NO_SLAVE: "has no working slave",
            LEFT: f"has left {self.bridge or 'its bridge'}",
            DELETED: f"was the uplink of {self.bridge}, and no longer exists",
            NOT_ADDED: f"could not be added to {self.bridge}",
            STRAY: "has no bridge and no route",
        }
        return f"{self.link} {what[self.why]}"


def find_cuts(
    topology: Topology,
    vms: dict[str, Vm],
    bonds: Mapping[str, Bond],
    routes: Routes | None,
    logged_bridges: Mapping[str, str],
) -> dict[str, Cut]:
    """By tap. A NIC whose link the VM's configuration sets down is left out."""
    finder = _Finder(topology, vms, bonds, routes, logged_bridges)
    if not finder.faults:  # Following 1,000 paths takes 40 ms.
        return {}
    taps = (tap for tap, nic in finder.nics.items() if not nic.is_set_down)
    return {tap: cut for tap in taps if (cut := finder.cut_of(topology.whole_path(tap)))}


class _Finder:
    def __init__(
        self,
        topology: Topology,
        vms: dict[str, Vm],
        bonds: Mapping[str, Bond],
        routes: Routes | None,
        logged_bridges: Mapping[str, str],
    ) -> None:
        self._topology, self._links = topology, topology.links
        self._bonds, self._routes, self._logged_bridges = bonds, routes, logged_bridges
        self.nics = {
            t: n for vm in vms.values() if not vm.netns for t, n in (vm.nics or {}).items()
        }

    @cached_property
    def _routed(self) -> set[str | None]:
        """The links that have an address or a route."""
        routes = self._routes or Routes((), ())
        numbers = {r.link for r in routes.routes or () if r.table != _LOCAL_TABLE}
        numbers |= {address.link for address in routes.addresses}
        return set(map(self._links.name, numbers))

    @cached_property
    def _lowers(self) -> set[str | None]:
        """The links under a VLAN, a macvtap or a tunnel."""
        return {self._links.name(link.lower) for link in self._links.by_index.values()}

    @cached_property
    def faults(self) -> dict[str, Cut]:
        """What is wrong with each link that anything depends on."""
        links = self._links.by_index.values()
        used = {self._links.name(n) for link in links for n in (link.master, link.peer)}
        used |= {*self.nics, *self._links.masters, *self._routed, *self._lowers}
        found = [self._detached(link) for link in links if link.name not in self._links.masters]
        found += (Cut(x.deleted_uplink, DELETED, x.name) for x in links if x.deleted_uplink)
        for tap in self.nics.keys() & self._links.ovs.ports.keys():
            port = self._links.ovs.ports[tap]
            if all(each.ofport is None for each in port.interfaces.values()):
                found.append(Cut(tap, NOT_ADDED, port.bridge))
        faults = {cut.link: cut for cut in found if cut}
        for link in (link for link in links if link.name in used and self._is_down(link)):
            if link.name not in faults or faults[link.name].why == STRAY:
                faults[link.name] = Cut(link.name, link.state or DOWN)
        for name, bond in self._bonds.items():
            is_set_down = name in faults and faults[name].why != NO_CARRIER
            if not is_set_down and set(roles_of(bond, self._links).values()) <= {FAILED}:
                faults[name] = Cut(name, NO_SLAVE)
        return faults

    def _is_down(self, link: Link) -> bool:
        """A bridge's carrier follows its ports. Open vSwitch forwards whatever the state of its own
        devices, unless they are ports of a Linux bridge."""
        if link.kind == OVS_KIND and self._topology.kind(self._links.name(link.master)) != "bridge":
            return False
        return link.state == DOWN or (link.state == NO_CARRIER and link.kind != "bridge")

    def _detached(self, link: Link) -> Cut | None:
        name, nic = link.name, self.nics.get(link.name)
        if (
            name in self._routed
            or name in self._lowers
            or link.kind == "macvtap"
            or (nic and nic.macvtap)
        ):
            return None
        if bridge := self._former_bridge(link) or (nic and nic.bridge) or self._firewall_of(name):
            return Cut(name, LEFT, bridge)
        if _ALWAYS_BRIDGED.fullmatch(name) and self._has_bridges:
            return Cut(name, LEFT)
        return (
            Cut(name, STRAY) if nic and self._routes and self._routes.routes is not None else None
        )

    def _former_bridge(self, link: Link) -> str | None:
        was_in_ovs = link.former_master == "ovs-system" or (
            self._topology.kind(link.former_master) == OVS_KIND
        )
        if link.former_master and not was_in_ovs:
            return link.former_master
        if port := self._links.ovs.former_ports.get(link.name):
            return port.bridge
        return OVS if was_in_ovs else self._logged_bridges.get(link.name)

    def _firewall_of(self, name: str) -> str | None:
        matches = ((pattern.fullmatch(name), bridge) for pattern, bridge in _FIREWALL_BRIDGES)
        names = (match.expand(bridge) for match, bridge in matches if match)
        return next((name for name in names if name in self._links.indexes), None)

    @cached_property
    def _has_bridges(self) -> bool:
        return any(link.kind in ("bridge", OVS_KIND) for link in self._links.by_index.values())

    @cached_property
    def _lost_uplinks(self) -> dict[str | None, Cut]:
        """By the bridge that they have left. Any other link comes before a veth."""
        left = [cut for cut in self.faults.values() if cut.why in (LEFT, DELETED)]
        left.sort(key=lambda cut: not self._is_local(Hop(cut.link, 0)))
        return {
            cut.bridge: cut
            for cut in left
            if cut.link not in self.nics and not self._is_of_another_nic(cut)
        }

    def _lost_uplink(self, hop: Hop) -> Cut | None:
        if hop.vlans is None or not self._lost_uplinks:
            return self._lost_uplinks.get(hop.name)
        bridges = hop.name, *self._topology.patched_to(hop.name, hop.vlans)
        return next(filter(None, map(self._lost_uplinks.get, bridges)), None)

    def _is_of_another_nic(self, cut: Cut) -> bool:
        """Whether a veth led from a shared bridge to one VM's firewall bridge."""
        is_own_bridge = self._firewall_of(cut.link) == cut.bridge
        return bool(self._topology.peer(cut.link)) and not is_own_bridge

    def cut_of(self, hops: Sequence[Hop]) -> Cut | None:
        """The cut that blocks every way on from the first of the hops."""
        if not hops:
            return None
        hop, branches = hops[0], self._ways_out(hops)
        own = self.faults.get(hop.name) if hop.vlans is None else None
        if own and own.why != NO_CARRIER:
            return own
        lost = self._lost_uplink(hop)
        if not branches or (lost and self._was_the_way_out(lost, branches)):
            return own or lost
        cuts = [self.cut_of(branch) for branch in branches]
        if not all(cuts) or self._may_take_another_route(hop.name):
            return own
        return Cut(hop.name, NO_SLAVE) if self._is_bond(hop.name) else cuts[0]

    def _was_the_way_out(self, lost: Cut, branches: list[Sequence[Hop]]) -> bool:
        """Whether only links that may be containers' are left."""
        are_local = all(self._is_local(hop) for branch in branches for hop in branch)
        return are_local and not self._is_local(Hop(lost.link, 0))

    def _is_bond(self, name: str) -> bool:
        return "bond" in (self._topology.kind(name), self._links.ovs.kind(name))

    def _ways_out(self, hops: Sequence[Hop]) -> list[Sequence[Hop]]:
        """A veth or a dummy counts only where there is no other way, as it may be a container's."""
        starts = [n for n, hop in enumerate(hops) if n and hop.depth == hops[1].depth]
        branches = [hops[a:b] for a, b in zip(starts, [*starts[1:], len(hops)], strict=False)]
        branches = [
            branch
            for branch in branches
            if branch[0].name not in self.nics and not _INNER_END.fullmatch(branch[-1].name)
        ]
        return [each for each in branches if not all(map(self._is_local, each))] or branches

    def _is_local(self, hop: Hop) -> bool:
        return hop.vlans is not None or self._topology.kind(hop.name) in _LOCAL_KINDS

    def _may_take_another_route(self, name: str) -> bool:
        """A path follows only the first next hop of a route to a tunnel's remote."""
        link = self._links.link(name)
        is_routed = self._topology.is_tunnel(name) and not (link and link.lower)
        routes = self._routes.routes if self._routes else None
        return is_routed and any(len(route.gateways) > 1 for route in routes or ())
