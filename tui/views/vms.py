"""The VMs views: load with charts of the selected VM, setup, health, and containers."""

from textual.app import ComposeResult

from vmtop.fields.health import ENDED_VMS, VM_HEALTH
from vmtop.fields.resources import CONTAINERS, VM_SETUP
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.sample import vms
from vmtop.sample.core import STARTING
from vmtop.sample.host import HOST
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.parts import charts_of, table_of
from vmtop.tui.widgets.table import TablePane

PANE = Pane("vms", "VMs", "cpu", VMS, sparks=("cpu_pct",))
SETUP_PANE = Pane("setup", "CPUs and memory", "cpu", VM_SETUP)
CONTAINERS_PANE = Pane("containers", "LXC containers", "cpu", CONTAINERS)
HEALTH_PANE = Pane("health", "Open files and lockups", "cpu", VM_HEALTH)
ENDED_PANE = Pane("ended", "Ended VMs", "cpu", ENDED_VMS)
CHARTS = (
    ("CPU%", "cpu_pct", "cpu"),
    ("Await", "await_ms", "disk"),
    ("Steal%", "steal_pct", "cpu"),
    ("IOPS", "ios_per_s", "disk"),
    ("Net/s", "net_bytes_per_s", "net"),
    ("Exits/s", "exits_per_s", "kvm"),
)


def table(pane: Pane, classes: str = "", least_rows: int = 1) -> TablePane:
    """A table with a row for each VM."""

    def listing(context: DrawContext) -> Listing:
        return Listing(context.rows(pane), why_no_vms(context), tags=context.parties)

    return TablePane(pane, listing, classes, least_rows)


def compose() -> ComposeResult:
    yield table(PANE, "main fit")
    yield TablePane(ENDED_PANE, classes="fit optional")
    yield charts_of(PANE, CHARTS)


def compose_health() -> ComposeResult:
    yield table(HEALTH_PANE)
    yield TablePane(
        ENDED_PANE, lambda c: Listing(c.rows(ENDED_PANE), ["No VM has ended lately."]), "fit"
    )


def compose_setup() -> ComposeResult:
    yield table(SETUP_PANE)


def compose_containers() -> ComposeResult:
    yield table_of(CONTAINERS_PANE, "resources", "libvirt runs no LXC container.")


def why_no_vms(context: DrawContext) -> list[str]:
    if context.frame.sample.reading(vms.VMS).status == STARTING:
        return ["Looking for VMs…"]
    if patterns := context.frame.vm_patterns:
        return [printable(f"No VM matches --vm {' '.join(patterns)}.")]
    lines = context.why_empty(
        "vms", "No VM runs on this host. One that starts appears here at once."
    )
    host = context.frame.sample.reading(HOST).data
    if host and not host.has_kvm:
        lines.append("KVM is not loaded: try `modprobe kvm_intel` or `modprobe kvm_amd`.")
    return [
        *lines,
        "In a container, vmtop needs the host's processes: see --root.",
        "Disks and network work all the same. `vmtop doctor` checks every source.",
    ]
