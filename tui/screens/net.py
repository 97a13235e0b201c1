"""The Net views: links, VXLAN devices, the forwarding database and routes."""

from vmtop.fields.net import ENDPOINTS, FDB, LINKS, ROUTES
from vmtop.model.net.fdb import endpoint_of
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block, allocate
from vmtop.tui.widgets.table import CHROME, Pane

LINKS_PANE = Pane(
    "links",
    "Links",
    "net",
    LINKS,
    without=("vni", "group", "port", "local"),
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
    vxlans = context.rows(
        VXLAN_PANE, [link for link in context.frame.links if link.kind == "vxlan"]
    )
    minimum = CHROME + 1
    fdb_height, links_height, vxlan_height = allocate(
        height,
        [minimum, minimum, minimum if vxlans else height],
        [CHROME + len(fdb), CHROME + len(links), CHROME + len(vxlans)],
    )
    no_links, no_fdb = (
        context.why_empty("netdev", "No links."),
        context.why_empty("fdb", "It is empty."),
    )
    return [
        *context.table(LINKS_PANE, links, width, links_height, no_links),
        *context.table(VXLAN_PANE, vxlans, width, vxlan_height, ()),
        *context.table(FDB_PANE, fdb, width, fdb_height, no_fdb),
    ]


def draw_endpoints(context: DrawContext, width: int, height: int) -> Block:
    """The filter also matches an endpoint by the fdb entries that point to it."""
    entries = context.rows(FDB_PANE)
    found = set(map(endpoint_of, entries))
    endpoints = [row for row in context.frame.endpoints if row.remote in found]
    endpoints = context.rows(ENDPOINTS_PANE, endpoints, filtered=False)
    chosen = context.selected(ENDPOINTS_PANE, endpoints)
    behind = [row for row in entries if chosen and endpoint_of(row) == chosen.remote]
    below, above = allocate(
        height, [CHROME + 1] * 2, [CHROME + len(behind), CHROME + len(endpoints)]
    )
    empty = context.why_empty("fdb", "No VXLAN knows a remote endpoint.")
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
