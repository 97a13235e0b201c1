"""Links and their counters, qdiscs, bonds, the fdb, routes, Open vSwitch, conntrack and softnet."""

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
    """The settings of a VXLAN or Geneve device."""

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
    former_master: LinkName | None = None  # Which the agent saw it leave, until it has another.
    deleted_uplink: LinkName | None = None  # Of a bridge, until a link has that name again.


class Links(Struct, frozen=True):
    links: dict[int, Link]
    vfio_nics: int = 0  # PCI functions of NICs that are bound to VFIO, and so are no links.


class Qdisc(Struct, frozen=True, omit_defaults=True, gc=False):
    """A qdisc at the top of a tree. The kernel adds the counters of those below it to its own."""

    kind: Plain
    handle: int = 0
    drops: int = 0
    backlog_packets: int = 0
    backlog_bytes: int = 0
    below: tuple[Plain, ...] = ()  # The other kinds in its tree.
    shapes: bool = False  # A shaper in its tree has held packets back to keep to its rate.
    classes: int | None = None  # The leaf classes of an htb or hfsc root, once it has dropped.


class Qdiscs(Struct, frozen=True):
    """By ifindex. A link that has no queue is left out."""

    root: dict[int, Qdisc]
    ingress: dict[int, Qdisc]  # Of kind ingress or clsact.


class Slave(Struct, frozen=True, omit_defaults=True):
    up: bool
    failures: int | None = None
    aggregator: int | None = None


class Bond(Struct, frozen=True, omit_defaults=True):
    mode: Plain
    slaves: dict[LinkName, Slave]
    active: LinkName | None = None
    aggregator: int | None = None  # The active one, in mode 802.3ad.
    has_partner: bool | None = None  # Whether the switch answers LACP, if the bond uses it.


class Bonds(Struct, frozen=True):
    bonds: dict[LinkName, Bond]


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


class AddressMoves(Struct, frozen=True):
    """An IPv4 address that went from one MAC to another, and back. Times are monotonic."""

    address: Address
    link: LinkName  # On which the host saw it.
    macs: tuple[Mac, ...]  # In the order in which they first had it.
    first_ns: int  # When the first one was first seen with it.
    moves_ns: tuple[int, ...]  # Its latest moves.


class Arp(Struct, frozen=True):
    moved: tuple[AddressMoves, ...]


class OvsInterface(Struct, frozen=True, omit_defaults=True):
    kind: Plain = "system"  # Its type, such as internal, patch, vxlan or dpdk.
    ofport: int | None = None  # None if it could not be added.
    state: Plain | None = None
    mtu: int | None = None
    peer: LinkName | None = None  # Of a patch port.
    tunnel: Vxlan | None = None  # The VNI and the remote are None if flows choose them.
    egress: LinkName | None = None  # The link of a tunnel's route, as ovs-vswitchd found it.


class OvsPort(Struct, frozen=True, omit_defaults=True):
    bridge: LinkName
    interfaces: dict[LinkName, OvsInterface]  # A bond has several.
    tag: int | None = None
    trunks: tuple[int, ...] | None = None  # None for an access port; empty for all VLANs.
    bond_mode: Plain | None = None
    vlan_mode: Plain | None = None  # Only if it is set.


class OvsBridge(Struct, frozen=True, omit_defaults=True):
    controlled: bool = False  # It has a controller or is secure, so it has no default flow.


class Ovsdb(Struct, frozen=True):
    bridges: dict[LinkName, OvsBridge]
    ports: dict[LinkName, OvsPort]
    former_ports: dict[LinkName, OvsPort] = {}  # The last that the agent saw removed, by interface.


class OvsMac(Struct, frozen=True, omit_defaults=True, gc=False):
    """A row of `ovs-appctl fdb/show`."""

    bridge: LinkName
    mac: Mac
    ofport: int
    vlan: int = 0
    static: bool = False
    moves: int = 0  # Those that show from one reading to the next.
    last_ofport: int | None = None


class Vswitchd(Struct, frozen=True):
    # Keys are arbitrary, and last as long as their entries. None while the daemon is silent.
    macs: dict[int, OvsMac] | None
    # For each bridge, whether NORMAL is the action of all its flows; None if they were not read.
    normal: dict[LinkName, bool | None]
    bonds: dict[LinkName, Bond]


OFPORT_LOCAL = 0xFFFE  # A bridge's own internal port.


class ConntrackCounters(Struct, frozen=True):
    """One CPU's counters, which have 32 bits."""

    drops: int
    early_drops: int
    failed_inserts: int


class Conntrack(Struct, frozen=True):
    entries: int | None
    max_entries: int | None
    cpus: dict[int, ConntrackCounters]  # Empty if they cannot be read.
    tracks_bridges: bool | None = None  # Whether it also sees what Linux bridges forward.


class SoftnetCounters(Struct, frozen=True):
    """One CPU's counters, which have 32 bits."""

    drops: int
    squeezes: int


class Softnet(Struct, frozen=True):
    cpus: dict[int, SoftnetCounters]


ROUTES = Source("routes", Routes)
NEIGHBOURS = Source("neighbours", Neighbours)
NETDEV = Source("netdev", Traffic)
LINKS = Source("links", Links)
FDB = Source("fdb", Fdb)
QDISCS = Source("qdiscs", Qdiscs)
BONDS = Source("bonds", Bonds)
OVSDB = Source("ovsdb", Ovsdb)
VSWITCHD = Source("vswitchd", Vswitchd)
CONNTRACK = Source("conntrack", Conntrack)
SOFTNET = Source("softnet", Softnet)
ARP = Source("arp", Arp)
SOURCES = (
    *(NETDEV, LINKS, FDB, ROUTES, NEIGHBOURS),
    *(QDISCS, BONDS, OVSDB, VSWITCHD, CONNTRACK, SOFTNET, ARP),
)
