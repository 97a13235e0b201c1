"""The ports of Open vSwitch, and the VLANs that they carry."""

from collections import Counter
from collections.abc import Mapping

from vmtop.sample.net import Ovsdb, OvsPort, Vswitchd, Vxlan

Vlans = frozenset[int]  # Empty for packets that are untagged, or whose tags are unknown.
UNTAGGED: Vlans = frozenset()


def vlans_from(port: OvsPort, arriving: Vlans) -> Vlans:
    """The VLANs of the packets that enter a bridge through the port."""
    if port.trunks is not None and arriving:
        return arriving
    return frozenset(filter(None, (port.tag, *(port.trunks or ()))))


def carries(port: OvsPort, vlans: Vlans) -> bool:
    if port.trunks is None:
        return port.tag in vlans if port.tag else not vlans
    return not (port.trunks and vlans) or not vlans.isdisjoint((port.tag, *port.trunks))


class OvsIndex:
    """A port goes by the name of its interface, unless it is a bond."""

    def __init__(self, ovsdb: Ovsdb) -> None:
        self.bridges, self.former_ports = ovsdb.bridges, ovsdb.former_ports
        self.ports: dict[str, OvsPort] = {}  # Also by the name of each slave of a bond.
        self.masters: dict[str, str] = {}
        self.members: dict[str, list[str]] = {}  # By bridge.
        self.tunnels: dict[str, Vxlan] = {}
        self._names: dict[tuple[str, int | None], str] = {}
        for label, port in ovsdb.ports.items():
            name = label if port.bond_mode else next(iter(port.interfaces), label)
            self.ports[name] = port
            self.members.setdefault(port.bridge, []).append(name)
            if name != port.bridge:
                self.masters[name] = port.bridge
            for own, interface in port.interfaces.items():
                if own != name:
                    self.ports[own], self.masters[own] = port, name
                if interface.ofport is not None:
                    self._names[port.bridge, interface.ofport] = name
                if interface.tunnel and own == name:
                    self.tunnels[own] = interface.tunnel

    def kind(self, name: str) -> str | None:
        if (port := self.ports.get(name)) is None:
            return None
        return port.interfaces[name].kind if name in port.interfaces else "bond"

    def across(self, patch: str, vlans: Vlans) -> tuple[str, Vlans] | None:
        """The peer of a patch port, and the tags with which packets arrive there."""
        port = self.ports[patch]
        peer = port.interfaces[patch].peer
        tags = UNTAGGED if port.trunks is None else vlans
        return (peer, tags) if peer and peer in self.ports else None

    def name_at(self, bridge: str, ofport: int | None) -> str | None:
        return self._names.get((bridge, ofport))

    def plain_bridges(self, normal: Mapping[str, bool | None] | None) -> frozenset[str]:
        """The bridges that switch by MAC and VLAN. If its flows were not read, a bridge is taken
        to have its default flow, if it was given one."""
        return frozenset(
            name
            for name, bridge in self.bridges.items()
            if (not bridge.controlled if (known := (normal or {}).get(name)) is None else known)
        )

    def count_macs(self, vswitchd: Vswitchd | None) -> dict[str, int]:
        """By port and by bridge. Leaves out a bridge whose flows bypass its MAC table."""
        if vswitchd is None or vswitchd.macs is None:
            return {}
        by_bridge = Counter(entry.bridge for entry in vswitchd.macs.values())
        by_port = Counter(self.name_at(e.bridge, e.ofport) for e in vswitchd.macs.values())
        learning = by_bridge.keys() | (self.plain_bridges(vswitchd.normal) & set(vswitchd.normal))
        return {
            name: by_bridge[bridge] if name == bridge else by_port[name]
            for bridge in learning
            for name in self.members.get(bridge, ())
        }
