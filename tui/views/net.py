"""The Net views: links, bonds, tunnels, the forwarding database, routes and drops."""

from dataclasses import replace

from textual.app import ComposeResult

from vmtop.fields.net import ENDPOINTS, FDB, IP_CONFLICTS, LINKS, NET_STACK, ROUTES
from vmtop.model.net.fdb import endpoint_of
from vmtop.model.net.index import OVS, TUNNEL_KINDS
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.parts import table_of
from vmtop.tui.widgets.table import TablePane

_OF_BONDS = ("bond_mode", "active_slaves", "failed_slaves", "lacp_partner", "aggregator")
_OF_QUEUES = ("qdisc_drops_per_s", "limit_drops_per_s", "backlog_packets", "backlog_bytes")

LINKS_PANE = Pane(
    "links",
    "Links",
    "net",
    LINKS,
    without=("vni", "group", "port", "local", *_OF_BONDS[1:], *_OF_QUEUES),
    sparks=("bytes_per_s",),
)
VXLAN_PANE = Pane(
    "vxlan",
    "VXLAN",
    "net",
    LINKS,
    fields=("name", "vni", "group", "port", "underlay", "bridge", "fdb_entries", "local", "mtu"),
    sort="name",
)
TUNNELS_PANE = replace(VXLAN_PANE, title="Tunnels")
BONDS_PANE = Pane("bonds", "Bonds", "net", LINKS, fields=("name", *_OF_BONDS), sort="name")
STACK_PANE = Pane("net-stack", "Conntrack and softnet", "net", NET_STACK)
CONFLICTS_PANE = Pane("ip-conflicts", "Address conflicts", "net", IP_CONFLICTS)
DROPS_PANE = Pane(
    "drops",
    "Drops and queues",
    "net",
    LINKS,
    fields=("name", "drops_per_s", "vm", "qdisc", *_OF_QUEUES, "errors_per_s", "tx_packets_per_s"),
    sort="drops_per_s",
)
FDB_PANE = Pane("fdb", "Forwarding database", "net", FDB)
ENDPOINTS_PANE = Pane("endpoints", "Remote endpoints", "net", ENDPOINTS)
BEHIND_PANE = Pane("behind", "Behind it", "net", FDB, without=("remote", "vm"), sort="mac")
ROUTES_PANE = Pane("routes", "Routes", "net", ROUTES)
ADDRESSES_PANE = Pane(
    "addresses",
    "Addresses",
    "net",
    LINKS,
    fields=("name", "addresses", "state", "mtu"),
    sort="name",
)


def compose() -> ComposeResult:
    yield table_of(LINKS_PANE, "netdev", "No links.", "fit")
    yield TablePane(VXLAN_PANE, _tunnels, "fit optional")
    yield table_of(FDB_PANE, "fdb", "It is empty.")


def _tunnels(context: DrawContext) -> Listing:
    # All tunnels of Open vSwitch on one UDP port share a device, which says nothing of its own.
    rows = [x for x in context.frame.links if x.kind in TUNNEL_KINDS and (x.bridge != OVS or x.vni)]
    pane = VXLAN_PANE if all(x.kind == "vxlan" for x in rows) else TUNNELS_PANE
    return Listing(context.rows(pane, rows), pane=pane)


def compose_endpoints() -> ComposeResult:
    yield TablePane(ENDPOINTS_PANE, _endpoints, "fit")
    yield TablePane(BEHIND_PANE, _behind)


def _endpoints(context: DrawContext) -> Listing:
    """The filter also matches an endpoint by the fdb entries that point to it."""
    found, text = set(map(endpoint_of, context.rows(FDB_PANE))), context.state.filter.casefold()
    rows = [r for r in context.frame.endpoints if r.remote in found or ENDPOINTS.matches(r, text)]
    empty = context.why_empty("fdb", "No tunnel knows a remote endpoint.")
    return Listing(context.rows(ENDPOINTS_PANE, rows, filtered=False), empty)


def _behind(context: DrawContext) -> Listing:
    chosen = context.selected(ENDPOINTS_PANE)
    rows = [row for row in context.rows(FDB_PANE) if chosen and endpoint_of(row) == chosen.remote]
    return Listing(context.rows(BEHIND_PANE, rows, filtered=False))


def compose_routes() -> ComposeResult:
    def addresses(context: DrawContext) -> Listing:
        rows = context.rows(ADDRESSES_PANE, [x for x in context.frame.links if x.addresses])
        return Listing(rows, context.why_empty("routes", "None."))

    yield table_of(ROUTES_PANE, "routes", "None.")
    yield TablePane(ADDRESSES_PANE, addresses, "fit")


def compose_drops() -> ComposeResult:
    def bonds(context: DrawContext) -> Listing:
        return Listing(context.rows(BONDS_PANE, [x for x in context.frame.links if x.bond_mode]))

    yield table_of(DROPS_PANE, "netdev", "No links.")
    yield TablePane(BONDS_PANE, bonds, "fit optional")
    yield TablePane(CONFLICTS_PANE, classes="fit optional")
    yield TablePane(STACK_PANE, lambda c: Listing(c.rows(STACK_PANE, filtered=False)), "fit")
