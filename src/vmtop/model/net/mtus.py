"""The MTUs that decide whether a VM's largest packets fit the overlay."""

from typing import NamedTuple

from vmtop.model.net.index import OVS, TUNNEL_KINDS
from vmtop.model.net.links import LinkRow


class Mtus(NamedTuple):
    tunnels: dict[str, LinkRow]  # Those that are bridged and up.
    by_link: dict[str, int]  # 0 if unknown.
    largest_tap: int


def derive_mtus(links: list[LinkRow]) -> Mtus:
    tunnels = {
        link.name: link
        for link in links
        if link.kind in TUNNEL_KINDS and link.bridge not in (None, OVS) and link.state == "up"
    }
    largest = max((link.mtu or 0 for link in links if link.vm), default=0)
    return Mtus(tunnels, {link.name: link.mtu or 0 for link in links}, largest)
