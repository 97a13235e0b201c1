"""The Overview: the host, VMs, disks, exits and links on one screen."""

from collections.abc import Sequence

from vmtop.fields.disks import DISKS
from vmtop.fields.exits import EXITS
from vmtop.fields.field import Row
from vmtop.fields.net import LINKS
from vmtop.fields.vms import VMS
from vmtop.tui.screens import disks, host, kvm, vms
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block, allocate, beside
from vmtop.tui.widgets.table import CHROME, Pane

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
_MIN_HEIGHT = CHROME + 1
_MAX_ABOVE, _MAX_BELOW = 11, 12


def draw(context: DrawContext, width: int, height: int) -> Block:
    frame = context.frame
    vm_rows = context.rows(VMS_PANE)
    whole = [disk for disk in frame.disks if disk.kind != "partition"]
    disk_rows, exit_rows = context.rows(DISKS_PANE, whole), context.rows(EXITS_PANE)
    link_rows, ended = _links(context), vms.ended_height(context, height) if height >= 17 else 0
    height -= ended
    # Exits come and go, so their number must not move the other panes.
    below = min(max(len(link_rows), height // 7, 2), _MAX_BELOW)
    wanted = [
        CHROME + (len(vm_rows) or 6),
        CHROME + min(len(disk_rows), height // 5),
        CHROME + below,
    ]
    spare = height - sum(wanted)
    roomy = height >= 34 or spare >= host.STRIP_HEIGHT
    strip = min(max(spare, host.STRIP_HEIGHT), _MAX_ABOVE) if roomy else 0
    wanted[2] += max(0, min(spare - strip, _MAX_BELOW - below) // 2)
    heights = allocate(
        height - strip, [_MIN_HEIGHT, _MIN_HEIGHT, _MIN_HEIGHT if width >= 56 else height], wanted
    )
    return [
        *host.strip(context, width, strip),
        *context.table(VMS_PANE, vm_rows, width, heights[0], vms.why_no_vms(context)),
        *vms.draw_ended(context, width, ended),
        *context.table(
            DISKS_PANE, disk_rows, width, heights[1], disks.why_none(context), disks.totals(context)
        ),
        *_bottom(context, whole, exit_rows, link_rows, width, heights[2]),
    ]


def _links(context: DrawContext) -> list[Row]:
    """The taps of VMs that drop packets, and then the host's own links."""
    frame = context.frame
    victims = {row.victim for row in frame.findings if row.kind == "net-drops"}
    taps = [link for link in frame.links if link.vm in victims] if victims else []
    own = (link for link in frame.links if not link.vm and link.name != "lo")
    rows = [*taps, *(link for link in own if link.state != "down")]
    return context.ordered(LINKS_PANE, rows, first=tuple(tap.key for tap in taps))


def _bottom(
    context: DrawContext,
    disk_rows: Sequence[Row],
    exit_rows: Sequence[Row],
    link_rows: Sequence[Row],
    width: int,
    height: int,
) -> Block:
    blocks = []
    if width >= 150:
        part = width * 3 // 10
        rows = context.rows(LATENCY_PANE, disk_rows)
        blocks.append(context.table(LATENCY_PANE, rows, part, height, disks.why_none(context)))
        width -= part
    left = width * 9 // 20
    no_links = context.why_empty("netdev", "No link is up.")
    return beside(
        *blocks,
        context.table(
            EXITS_PANE, exit_rows, left, height, kvm.why_none(context), kvm.origin(context)
        ),
        context.table(LINKS_PANE, link_rows, width - left, height, no_links),
    )
