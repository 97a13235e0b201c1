"""The KVM views: exits by VM, by reason and by vCPU."""

from textual.app import ComposeResult

from vmtop.fields.exits import EXITS, VCPU_EXITS
from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model import sources
from vmtop.model.spans import SAMPLED
from vmtop.sample.trace import BPF, FTRACE
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.table import TablePane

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


def compose() -> ComposeResult:
    yield TablePane(VMS_PANE, _vms, "fit")
    yield TablePane(REASONS_PANE, lambda c: Listing(c.rows(REASONS_PANE), why_none(c), _tracing(c)))


def _vms(context: DrawContext) -> Listing:
    rows = context.rows(VMS_PANE, [vm for vm in context.frame.vms if vm.accelerator == "kvm"])
    return Listing(rows, why_none(context), origin(context), context.parties)


def compose_vcpus() -> ComposeResult:
    def listing(context: DrawContext) -> Listing:
        empty = context.why_empty(FTRACE.name, "No exit was traced in this interval.")
        return Listing(context.rows(VCPUS_PANE), empty, _tracing(context))

    yield TablePane(VCPUS_PANE, listing)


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
