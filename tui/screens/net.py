"""Links, VXLAN devices and the forwarding database."""

from vmtop.fields.net import FDB, LINKS
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block, share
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


def draw(scene: Scene, width: int, height: int) -> Block:
    links, fdb = scene.rows(LINKS_PANE), scene.rows(FDB_PANE)
    vxlans = scene.rows(VXLAN_PANE, [link for link in scene.frame.links if link.kind == "vxlan"])
    least = CHROME + 1
    fdb_height, links_height, vxlan_height = share(
        height,
        [least, least, least if vxlans else height],
        [CHROME + len(fdb), CHROME + len(links), CHROME + len(vxlans)],
    )
    no_links, no_fdb = (
        scene.why_empty("netdev", "No links."),
        scene.why_empty("fdb", "It is empty."),
    )
    return [
        *scene.table(LINKS_PANE, links, width, links_height, no_links),
        *scene.table(VXLAN_PANE, vxlans, width, vxlan_height, ()),
        *scene.table(FDB_PANE, fdb, width, fdb_height, no_fdb),
    ]
