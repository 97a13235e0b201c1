"""Links and their counters, the forwarding database, routes and neighbours."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    Address,
    LinkName,
    Mac,
    Plain,
)

FLOOD = "00:00:00:00:00:00"  # The entry to which a VXLAN sends packets that match no other.


class LinkCounters(Struct, frozen=True):
    """A link's counters from the host's side: what a tap sends, its guest receives."""

    index: int | None  # Unknown in other network namespaces.
    rx_bytes: int
    rx_packets: int
    rx_errors: int
    rx_drops: int
    tx_bytes: int
    tx_packets: int
    tx_errors: int
    tx_drops: int


class Traffic(Struct, frozen=True):
    namespaces: dict[Plain, dict[LinkName, LinkCounters]]  # "" is the host's.


class Vxlan(Struct, frozen=True):
    vni: int | None = None
    group: Address | None = None  # A multicast group, or the default remote.
    local: Address | None = None
    port: int | None = None


class Link(Struct, frozen=True):
    name: LinkName
    kind: Plain | None = None
    state: Plain | None = None
    mtu: int | None = None
    master: int | None = None
    lower: int | None = None  # The underlay of a VXLAN, or the parent of a VLAN or macvtap.
    vxlan: Vxlan | None = None
    vlan: int | None = None
    peer: int | None = None  # Of a veth, if it is in this namespace.


class Links(Struct, frozen=True):
    links: dict[int, Link]


class FdbEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """A row of `bridge fdb show`. `state` and `flags` are the kernel's NUD_ and NTF_ bits."""

    mac: Mac
    link: int
    state: int
    flags: int
    master: int | None = None
    vlan: int | None = None
    remote: Address | None = None
    port: int | None = None
    vni: int | None = None
    source_vni: int | None = None
    via: int | None = None
    nexthop: int | None = None
    moves: int = 0  # Since the agent first saw it.
    last_link: int | None = None  # Where it was before its latest move.
    last_remote: Address | None = None


class Fdb(Struct, frozen=True):
    entries: dict[int, FdbEntry]  # Keys are arbitrary, and last as long as their entries.


class LinkAddress(Struct, frozen=True):
    link: int
    address: Address
    length: int


class Route(Struct, frozen=True, omit_defaults=True):
    table: int
    length: int
    kind: Plain = "unicast"
    prefix: Address = "0.0.0.0"
    metric: int = 0
    link: int | None = None
    gateways: tuple[Address, ...] = ()


class Routes(Struct, frozen=True):
    """Addresses and routes, without the link-local ones that every tap has."""

    addresses: tuple[LinkAddress, ...]
    routes: tuple[Route, ...] | None  # None if there are too many.


class Neighbours(Struct, frozen=True):
    addresses: dict[Mac, tuple[Address, ...]]


ROUTES = Source("routes", Routes)
NEIGHBOURS = Source("neighbours", Neighbours)
NETDEV = Source("netdev", Traffic)
LINKS = Source("links", Links)
FDB = Source("fdb", Fdb)
SOURCES = (NETDEV, LINKS, FDB, ROUTES, NEIGHBOURS)
