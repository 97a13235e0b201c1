"""Exits by VM, and by VM and reason."""

from vmtop.fields.exits import EXITS, VCPU_EXITS
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model import sources
from vmtop.model.spans import SAMPLED
from vmtop.sample.trace import BPF, FTRACE
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block, share
from vmtop.tui.widgets.table import CHROME, Pane

VMS_PANE = Pane(
    "kvm-vms",
    "Exits by VM",
    "kvm",
    VMS,
    fields=(
        "name",
        "exits_per_s",
        "exits_source",
        "user_exits_per_s",
        "guest_pct",
        "vcpu_host_pct",
        "steal_pct",
    ),
    sparks=("exits_per_s",),
    sort="exits_per_s",
)
REASONS_PANE = Pane("kvm-reasons", "Exits by reason", "kvm", EXITS, sparks=("per_s",))
VCPUS_PANE = Pane("kvm-vcpus", "Exits by vCPU", "kvm", VCPU_EXITS)


def draw(scene: Scene, width: int, height: int) -> Block:
    vms = scene.rows(VMS_PANE, [vm for vm in scene.frame.vms if vm.accelerator == "kvm"])
    least = CHROME + 1
    below, above = share(height, [least, least], [height // 2, CHROME + len(vms)])
    return [
        *scene.table(VMS_PANE, vms, width, above, why_none(scene), origin(scene)),
        *scene.table(
            REASONS_PANE,
            scene.rows(REASONS_PANE),
            width,
            below,
            why_none(scene),
            _tracing(scene),
        ),
    ]


def draw_vcpus(scene: Scene, width: int, height: int) -> Block:
    empty = scene.why_empty(FTRACE.name, "No exit was traced in this interval.")
    return scene.table(VCPUS_PANE, scene.rows(VCPUS_PANE), width, height, empty, _tracing(scene))


def _tracing(scene: Scene) -> str:
    for source in (BPF, FTRACE):
        if (reading := scene.frame.sample.reading(source)).data and reading.data.exits:
            return printable(f"{source.name}: {reading.detail}")
    return ""


def why_none(scene: Scene) -> list[str]:
    if not any(vm.accelerator == "kvm" for vm in scene.frame.vms):
        return ["No KVM guest runs."]
    return scene.why_empty(sources.EXITS, "No exits in this interval.")


def origin(scene: Scene) -> str:
    names = {vm.exits_source for vm in scene.frame.vms if vm.exits_source} - {"threads"}
    names = {name for name in names if name + SAMPLED not in names}
    return "from " + ", ".join(sorted(names)) if names else ""
