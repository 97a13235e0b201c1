"""The Activity and Latency views of one VM, with the history of each vCPU, disk and NIC."""

from textual.app import ComposeResult

from vmtop.fields.exits import EXITS
from vmtop.fields.net import VM_NICS
from vmtop.fields.text import printable
from vmtop.fields.vms import VCPUS, VM_DISKS, VMS
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.charts import LEVEL_ROLES
from vmtop.tui.drawing.context import DrawContext, of_vm
from vmtop.tui.drawing.lines import Block, Line, joined, paragraph
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views import latency, vms, waterfall
from vmtop.tui.views.parts import table_of_vm, title_of
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import Framed, TextPane
from vmtop.tui.widgets.view import Beside

_OWN = ("vm",)
VCPUS_PANE = Pane("vm-vcpus", "vCPUs", "cpu", VCPUS, without=_OWN, sparks=("cpu_pct", "steal_pct"))
EXITS_PANE = Pane("vm-exits", "Exits", "kvm", EXITS, without=_OWN, sparks=("per_s",))
DISKS_PANE = Pane(
    "vm-disks",
    "Disks",
    "disk",
    VM_DISKS,
    without=_OWN,
    sparks=("await_ms", "ios_per_s"),
    sort="name",
)
NICS_PANE = Pane(
    "vm-nics",
    "NICs",
    "net",
    VM_NICS,
    without=_OWN,
    sparks=("rx_bytes_per_s", "tx_bytes_per_s"),
    sort="name",
)


def compose() -> ComposeResult:
    yield TextPane(
        lambda c, width: Framed(
            title_of(c.vm), [[(" ", ""), *line] for line in _facts(c.vm, width - 2)]
        )
    )
    yield Picture(
        lambda c, *size: c.chart_grid(VMS, c.vm, vms.CHARTS, *size),
        id="vm-charts",
        classes="charts spare",
    )
    vcpus = TablePane(
        VCPUS_PANE,
        lambda c: Listing(c.rows_of_vm(VCPUS_PANE), c.why_empty("threads", "Measuring…")),
    )
    yield Beside(vcpus, TablePane(EXITS_PANE, _exits, "from-60"), id="vm-cpus")
    yield TablePane(DISKS_PANE, _disks, "fit")
    yield table_of_vm(NICS_PANE, "No tap is known.", "fit")


def _exits(context: DrawContext) -> Listing:
    vm = context.vm
    why = "It does not use KVM." if vm.accelerator == "tcg" else "Unknown."
    empty = ["None in this interval." if vm.exits_per_s == 0 else why]
    return Listing(
        context.rows_of_vm(EXITS_PANE), empty, f"from {vm.exits_source}" if vm.exits_source else ""
    )


def _disks(context: DrawContext) -> Listing:
    frame, key = context.frame, context.vm.key
    hosts = ", ".join(printable(disk.name) for disk in frame.disks if key in disk.vm_keys)
    hosts = hosts or ", ".join(printable(row.name) for row in frame.stores if key in row.vm_keys)
    return Listing(context.rows_of_vm(DISKS_PANE), ["None known."], hosts and f"on {hosts}")


def compose_latency() -> ComposeResult:
    yield Picture(_latency)


def _latency(context: DrawContext, width: int, height: int) -> Block:
    """The waterfalls of the VM's busiest disks, and its heatmap."""
    frame, vm, block = context.frame, context.vm, Block()
    for drive in VM_DISKS.sorted(of_vm(frame.vm_disks, vm.key))[: max(height // 20, 1)]:
        block += waterfall.waterfall(context, drive, width, min(waterfall.HEIGHT - 1, height))
    subject = vm.key, latency.measure_of(context.state, frame)
    if row := next((row for row in frame.latencies if row.key == subject), None):
        return block + latency.distribution(context, row, width, height - len(block))
    why = latency.why_untraced(context, "None of its requests or waits has been traced yet.")
    lines = paragraph(" ".join(why), width - 2)
    return block + box(lines, width, height - len(block), title_of(vm))


def compose_gone() -> ComposeResult:
    yield TextPane(_gone, classes="")


def _gone(context: DrawContext, width: int) -> Framed:
    key, name = context.state.vm or ("", "")
    why = next((f": {row.reason}" for row in context.frame.ended_vms if row.key == key), "")
    text = printable(f"This VM does not run now{why}. Esc goes back.")
    return Framed([(printable(name), "bold")], paragraph(text, width))


def _facts(vm: VmRow, width: int) -> Block:
    def fact(label: str, name: str) -> Line:
        field = VMS[name]
        return [(f"{label} ", "dim"), (field.show(vm), f"{LEVEL_ROLES[field.level(vm)]} bold")]

    cpu = [fact("CPU%", "cpu_pct"), fact("guest", "guest_pct"), fact("host", "vcpu_host_pct")]
    cpu += [fact("emulator", "emulator_pct"), fact("iothreads", "iothread_pct")]
    cpu += [fact("steal", "steal_pct"), fact("vhost", "vhost_pct")]
    cpu += [fact("vhost wait", "vhost_wait_pct")]
    rest = [
        fact("pid", "pid"),
        fact("up", "uptime_s"),
        fact("accel", "accelerator"),
        fact("memory", "memory_bytes"),
    ]
    rest += [fact("RSS", "rss_bytes"), fact("swap", "swap_bytes"), fact("exits/s", "exits_per_s")]
    lines = (
        [joined(cpu + rest, width)] if width >= 150 else [joined(cpu, width), joined(rest, width)]
    )
    if vm.monitor is None and vm.monitor_detail:
        figures = f" Disk figures from {vm.io_source}." if vm.io_source else ""
        lines.append([(printable(f"No monitor: {vm.monitor_detail}.{figures}"), "dim")])
    elif vm.monitor_status not in (OK, None):
        lines.append(
            [(printable(f"{vm.monitor} {vm.monitor_status}: {vm.monitor_detail}"), "warning")]
        )
    elif vm.monitor is None:
        lines.append([("No QMP socket or libvirt, so no disk figures. See view 7.", "dim")])
    return lines
