"""The VMs views: load with charts of the selected VM, setup, health, and containers."""

from vmtop.fields.health import ENDED_VMS, VM_HEALTH
from vmtop.fields.resources import CONTAINERS, VM_SETUP
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.sample import vms
from vmtop.sample.core import STARTING
from vmtop.sample.host import HOST
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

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


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE)
    selected, below = context.selected(PANE, rows), ended_height(context, height)
    height -= below
    charts = context.charts_below(VMS, selected, CHARTS, width, height, CHROME + len(rows))
    table = context.table(PANE, rows, width, height - len(charts), why_no_vms(context))
    return [*table, *draw_ended(context, width, below), *charts]


def ended_height(context: DrawContext, height: int) -> int:
    """The room for the VMs that have ended, which is none on most hosts and in a small terminal."""
    count = min(len(context.frame.ended_vms), height // 10)
    return CHROME + count if count else 0


def draw_ended(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(ENDED_PANE) if height else []
    return context.table(ENDED_PANE, rows, width, height, ["No VM has ended lately."])


def draw_health(context: DrawContext, width: int, height: int) -> Block:
    below = min(CHROME + max(len(context.frame.ended_vms), 1), height // 2)
    rows = context.rows(HEALTH_PANE)
    table = context.table(HEALTH_PANE, rows, width, height - below, why_no_vms(context))
    return [*table, *draw_ended(context, width, below)]


def draw_setup(context: DrawContext, width: int, height: int) -> Block:
    return context.table(SETUP_PANE, context.rows(SETUP_PANE), width, height, why_no_vms(context))


def draw_containers(context: DrawContext, width: int, height: int) -> Block:
    empty = context.why_empty("resources", "libvirt runs no LXC container.")
    return context.table(CONTAINERS_PANE, context.rows(CONTAINERS_PANE), width, height, empty)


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
