"""The KVM views: exits by VM, by reason and by vCPU."""

from vmtop.fields.exits import EXITS, VCPU_EXITS
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model import sources
from vmtop.model.spans import SAMPLED
from vmtop.sample.trace import BPF, FTRACE
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.lines import Block, allocate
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


def draw(context: DrawContext, width: int, height: int) -> Block:
    vms = context.rows(VMS_PANE, [vm for vm in context.frame.vms if vm.accelerator == "kvm"])
    minimum = CHROME + 1
    below, above = allocate(height, [minimum, minimum], [height // 2, CHROME + len(vms)])
    return [
        *context.table(VMS_PANE, vms, width, above, why_none(context), origin(context)),
        *context.table(
            REASONS_PANE,
            context.rows(REASONS_PANE),
            width,
            below,
            why_none(context),
            _tracing(context),
        ),
    ]


def draw_vcpus(context: DrawContext, width: int, height: int) -> Block:
    empty = context.why_empty(FTRACE.name, "No exit was traced in this interval.")
    return context.table(
        VCPUS_PANE, context.rows(VCPUS_PANE), width, height, empty, _tracing(context)
    )


def _tracing(context: DrawContext) -> str:
    for source in (BPF, FTRACE):
        if (reading := context.frame.sample.reading(source)).data and reading.data.exits:
            return printable(f"{source.name}: {reading.detail}")
    return ""


def why_none(context: DrawContext) -> list[str]:
    if not any(vm.accelerator == "kvm" for vm in context.frame.vms):
        return ["No KVM guest runs."]
    return context.why_empty(sources.EXITS, "No exits in this interval.")


def origin(context: DrawContext) -> str:
    names = {vm.exits_source for vm in context.frame.vms if vm.exits_source} - {"threads"}
    names = {name for name in names if name + SAMPLED not in names}
    return "from " + ", ".join(sorted(names)) if names else ""
