"""The Overview: the host, VMs, disks, exits and links on one screen."""

from textual.app import ComposeResult

from vmtop.fields.disks import DISKS
from vmtop.fields.exits import EXITS
from vmtop.fields.net import LINKS
from vmtop.fields.vms import VMS
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views import disks, host, kvm, vms
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.view import Beside

VMS_PANE = Pane(
    "overview-vms",
    "VMs",
    "cpu",
    VMS,
    without=(
        "monitor",
        "monitor_status",
        "monitor_detail",
        "user_exits_per_s",
        "manager",
        "uptime_s",
    ),
    sparks=("await_ms", "cpu_pct"),
)
DISKS_PANE = Pane("overview-disks", "Disks", "disk", DISKS, sparks=("p99_ms",))
LATENCY_PANE = Pane(
    "overview-latency",
    "Latency",
    "disk",
    DISKS,
    fields=("name", "p50_ms", "p99_ms", "max_ms"),
    sparks=("p99_ms",),
    sort="p99_ms",
)
EXITS_PANE = Pane(
    "overview-exits",
    "Top exits",
    "kvm",
    EXITS,
    fields=("vm", "reason", "per_s", "port"),
    sparks=("per_s",),
)
LINKS_PANE = Pane(
    "overview-links",
    "Network",
    "net",
    LINKS,
    fields=("name", "rx_bytes_per_s", "tx_bytes_per_s", "drops_per_s", "vni", "fdb_entries"),
    sparks=("bytes_per_s",),
)
LEAST_VMS = 10  # The other panes give way to that many.


def compose() -> ComposeResult:
    yield Picture(host.strip, id="host-strip", classes="spare")
    yield vms.table(VMS_PANE, "main fit", LEAST_VMS)
    yield TablePane(vms.ENDED_PANE, classes="fit optional")
    yield TablePane(DISKS_PANE, lambda c: _disks(c, DISKS_PANE, disks.totals(c)), "fit")
    yield Beside(
        TablePane(LATENCY_PANE, lambda context: _disks(context, LATENCY_PANE), "from-150"),
        TablePane(
            EXITS_PANE,
            lambda c: Listing(c.rows(EXITS_PANE), kvm.why_none(c), kvm.origin(c)),
            "from-60",
        ),
        TablePane(LINKS_PANE, _links),
        id="overview-bottom",
    )


def _disks(context: DrawContext, pane: Pane, note: str = "") -> Listing:
    whole = [disk for disk in context.frame.disks if disk.kind != "partition"]
    return Listing(context.rows(pane, whole), disks.why_none(context), note)


def _links(context: DrawContext) -> Listing:
    """The taps of VMs that drop packets, and then the host's own links."""
    frame = context.frame
    victims = {row.victim for row in frame.findings if row.kind == "net-drops"}
    taps = [link for link in frame.links if link.vm in victims] if victims else []
    own = (link for link in frame.links if not link.vm and link.name != "lo")
    rows = [*taps, *(link for link in own if link.state != "down")]
    rows = context.ordered(LINKS_PANE, rows, first=tuple(tap.key for tap in taps))
    return Listing(rows, context.why_empty("netdev", "No link is up."))
