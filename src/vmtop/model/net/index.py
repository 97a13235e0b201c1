"""Looks up the kernel's links and the ports of Open vSwitch."""

from functools import cached_property

from vmtop.model.net.ovs import OvsIndex
from vmtop.sample.net import Link, Ovsdb

OVS_KIND, OVS = "openvswitch", "Open vSwitch"
TUNNEL_KINDS = ("vxlan", "geneve")


class LinkIndex:
    """The host's links, by index and by name."""

    def __init__(self, links: dict[int, Link], ovsdb: Ovsdb | None = None) -> None:
        self.by_index, self.ovs = links, OvsIndex(ovsdb or Ovsdb({}, {}))
        self.indexes = {link.name: index for index, link in links.items()}

    def name(self, index: int | None) -> str | None:
        return self.by_index[index].name if index in self.by_index else None

    def link(self, name: str | None) -> Link | None:
        return self.by_index[self.indexes[name]] if name in self.indexes else None

    @cached_property
    def masters(self) -> dict[str, str]:
        """By link name. The kernel shows all bridges of Open vSwitch as one, ovs-system."""
        found = dict(self.ovs.masters)
        for link in self.by_index.values():
            if master := self.by_index.get(link.master or 0):
                is_ovs = master.kind == OVS_KIND
                found[link.name] = found.get(link.name, OVS) if is_ovs else master.name
        return found
