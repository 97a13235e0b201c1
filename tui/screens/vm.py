"""The Activity and Latency views of one VM, with the history of each vCPU, disk and NIC."""

from vmtop.fields.exits import EXITS
from vmtop.fields.net import VM_NICS
from vmtop.fields.text import printable
from vmtop.fields.vms import VCPUS, VM_DISKS, VMS
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import OK
from vmtop.tui.screens import latency, vms, waterfall
from vmtop.tui.screens.draw_context import DrawContext, of_vm
from vmtop.tui.screens.open_vm import of_open_vm, title_of
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES
from vmtop.tui.widgets.lines import Block, Line, allocate, beside, joined, paragraph
from vmtop.tui.widgets.table import CHROME, Pane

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


@of_open_vm
def draw_latency(context: DrawContext, vm: VmRow, width: int, height: int) -> Block:
    """The waterfalls of the VM's busiest disks, and its heatmap."""
    frame = context.frame
    block: Block = []
    for drive in VM_DISKS.sorted(of_vm(frame.vm_disks, vm.key))[: max(height // 20, 1)]:
        block += waterfall.waterfall(context, drive, width, min(waterfall.HEIGHT - 1, height))
    subject = vm.key, latency.measure_of(context.state, frame)
    if row := next((row for row in frame.latencies if row.key == subject), None):
        return block + latency.distribution(context, row, width, height - len(block))
    why = latency.why_untraced(context, "None of its requests or waits has been traced yet.")
    return block + box(
        paragraph(" ".join(why), width - 2), width, height - len(block), title_of(vm)
    )


@of_open_vm
def draw(context: DrawContext, vm: VmRow, width: int, height: int) -> Block:
    frame, key = context.frame, vm.key
    vcpus, exits, disks, nics = (
        context.rows(pane, of_vm(getattr(frame, pane.table.id), key))
        for pane in (VCPUS_PANE, EXITS_PANE, DISKS_PANE, NICS_PANE)
    )
    facts = _facts(vm, width - 4)
    minimum, cpu_rows = CHROME + 1, max(len(vcpus), height // 10, 2)
    wanted = [CHROME + cpu_rows, len(facts) + 2, CHROME + len(disks), CHROME + len(nics)]
    charts = height - sum(max(each, minimum) for each in wanted)
    charts = min(charts, 24) if charts >= 5 else 0
    heights = allocate(height - charts, [minimum, len(facts) + 2, minimum, minimum], wanted)
    half = width * 11 // 20 if width >= 60 else width
    no_exits = "It does not use KVM." if vm.accelerator == "tcg" else "Unknown."
    no_vcpus = context.why_empty("threads", "Measuring…")
    row = [context.table(VCPUS_PANE, vcpus, half, heights[0], no_vcpus)]
    if half < width:
        note = f"from {vm.exits_source}" if vm.exits_source else ""
        empty = ["None in this interval." if vm.exits_per_s == 0 else no_exits]
        row.append(context.table(EXITS_PANE, exits, width - half, heights[0], empty, note))
    hosts = ", ".join(printable(disk.name) for disk in frame.disks if key in disk.vm_keys)
    hosts = hosts or ", ".join(printable(row.name) for row in frame.stores if key in row.vm_keys)
    return [
        *box([[(" ", ""), *line] for line in facts], width, heights[1], title_of(vm), "Esc back"),
        *context.chart_grid(VMS, vm, vms.CHARTS, width, charts),
        *beside(*row),
        *context.table(
            DISKS_PANE, disks, width, heights[2], ["None known."], hosts and f"on {hosts}"
        ),
        *context.table(NICS_PANE, nics, width, heights[3], ["No tap is known."]),
    ]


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
