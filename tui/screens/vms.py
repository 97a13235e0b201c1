"""Every VM, with the history of the selected one."""

from vmtop.fields.resources import CONTAINERS, VM_SETUP
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.sample import vms
from vmtop.sample.core import STARTING
from vmtop.sample.host import HOST
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("vms", "VMs", "cpu", VMS, sparks=("cpu_pct",))
SETUP_PANE = Pane("setup", "CPUs and memory", "cpu", VM_SETUP)
CONTAINERS_PANE = Pane("containers", "LXC containers", "cpu", CONTAINERS)
CHARTS = (
    ("CPU%", "cpu_pct", "cpu"),
    ("Await", "await_ms", "disk"),
    ("Steal%", "steal_pct", "cpu"),
    ("IOPS", "ios_per_s", "disk"),
    ("Net/s", "net_bytes_per_s", "net"),
    ("Exits/s", "exits_per_s", "kvm"),
)


def draw(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(PANE)
    selected = scene.selected(PANE, rows)
    charts = scene.charts_below(VMS, selected, CHARTS, width, height, CHROME + len(rows))
    return [*scene.table(PANE, rows, width, height - len(charts), why_no_vms(scene)), *charts]


def draw_setup(scene: Scene, width: int, height: int) -> Block:
    return scene.table(SETUP_PANE, scene.rows(SETUP_PANE), width, height, why_no_vms(scene))


def draw_containers(scene: Scene, width: int, height: int) -> Block:
    empty = scene.why_empty("resources", "libvirt runs no LXC container.")
    return scene.table(CONTAINERS_PANE, scene.rows(CONTAINERS_PANE), width, height, empty)


def why_no_vms(scene: Scene) -> list[str]:
    if scene.frame.sample.reading(vms.VMS).status == STARTING:
        return ["Looking for VMs…"]
    if patterns := scene.frame.vm_patterns:
        return [printable(f"No VM matches --vm {' '.join(patterns)}.")]
    lines = scene.why_empty("vms", "No VM runs on this host. One that starts appears here at once.")
    host = scene.frame.sample.reading(HOST).data
    if host and not host.has_kvm:
        lines.append("KVM is not loaded: try `modprobe kvm_intel` or `modprobe kvm_amd`.")
    return [
        *lines,
        "In a container, vmtop needs the host's processes: see --root.",
        "Disks and network work all the same. `vmtop doctor` checks every source.",
    ]
