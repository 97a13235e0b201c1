"""The Net views: links, bonds, tunnels, the forwarding database, routes and drops."""

from dataclasses import replace

from vmtop.fields.net import ENDPOINTS, FDB, IP_CONFLICTS, LINKS, NET_STACK, ROUTES
from vmtop.model.net.fdb import endpoint_of
from vmtop.model.net.index import OVS, TUNNEL_KINDS
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block, allocate
from vmtop.tui.widgets.table import CHROME, Pane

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


def draw(context: DrawContext, width: int, height: int) -> Block:
    links, fdb = context.rows(LINKS_PANE), context.rows(FDB_PANE)
    every = context.frame.links
    # All tunnels of Open vSwitch on one UDP port share a device, which says nothing of its own.
    tunnels = [x for x in every if x.kind in TUNNEL_KINDS and (x.bridge != OVS or x.vni)]
    tunnels_pane = VXLAN_PANE if all(x.kind == "vxlan" for x in tunnels) else TUNNELS_PANE
    tunnels = context.rows(tunnels_pane, tunnels)
    minimum = CHROME + 1
    fdb_height, links_height, tunnels_height = allocate(
        height,
        [minimum, minimum, minimum if tunnels else height],
        [CHROME + len(rows) for rows in (fdb, links, tunnels)],
    )
    no_links, no_fdb = (
        context.why_empty("netdev", "No links."),
        context.why_empty("fdb", "It is empty."),
    )
    return [
        *context.table(LINKS_PANE, links, width, links_height, no_links),
        *context.table(tunnels_pane, tunnels, width, tunnels_height, ()),
        *context.table(FDB_PANE, fdb, width, fdb_height, no_fdb),
    ]


def draw_endpoints(context: DrawContext, width: int, height: int) -> Block:
    """The filter also matches an endpoint by the fdb entries that point to it."""
    entries = context.rows(FDB_PANE)
    found = set(map(endpoint_of, entries))
    text = context.state.filter.casefold()
    endpoints = [
        row
        for row in context.frame.endpoints
        if row.remote in found or ENDPOINTS.matches(row, text)
    ]
    endpoints = context.rows(ENDPOINTS_PANE, endpoints, filtered=False)
    chosen = context.selected(ENDPOINTS_PANE, endpoints)
    behind = [row for row in entries if chosen and endpoint_of(row) == chosen.remote]
    below, above = allocate(
        height, [CHROME + 1] * 2, [CHROME + len(behind), CHROME + len(endpoints)]
    )
    empty = context.why_empty("fdb", "No tunnel knows a remote endpoint.")
    return [
        *context.table(ENDPOINTS_PANE, endpoints, width, above, empty),
        *context.table(
            BEHIND_PANE, context.rows(BEHIND_PANE, behind, filtered=False), width, below, []
        ),
    ]


def draw_routes(context: DrawContext, width: int, height: int) -> Block:
    routes = context.rows(ROUTES_PANE)
    links = context.rows(ADDRESSES_PANE, [link for link in context.frame.links if link.addresses])
    above, below = allocate(height, [CHROME + 1] * 2, [CHROME + len(routes), CHROME + len(links)])
    empty = context.why_empty("routes", "None.")
    return [
        *context.table(ROUTES_PANE, routes, width, above, empty),
        *context.table(ADDRESSES_PANE, links, width, below, empty),
    ]


def draw_drops(context: DrawContext, width: int, height: int) -> Block:
    links = context.rows(DROPS_PANE)
    stack = context.rows(STACK_PANE, filtered=False)
    bonds = context.rows(BONDS_PANE, [link for link in context.frame.links if link.bond_mode])
    conflicts = context.rows(CONFLICTS_PANE)
    minimum = CHROME + 1
    above, below, between, for_conflicts = allocate(
        height,
        [minimum, minimum, *(minimum if rows else height for rows in (bonds, conflicts))],
        [CHROME + len(rows) for rows in (links, stack, bonds, conflicts)],
    )
    return [
        *context.table(DROPS_PANE, links, width, above, context.why_empty("netdev", "No links.")),
        *context.table(BONDS_PANE, bonds, width, between, ()),
        *context.table(CONFLICTS_PANE, conflicts, width, for_conflicts, ()),
        *context.table(STACK_PANE, stack, width, below, ()),
    ]
