"""The Setup view of one VM: its identity, CPUs, memory and services."""

from functools import partial

from vmtop.fields.resources import VM_SERVICES, VM_SETUP
from vmtop.fields.vms import VMS
from vmtop.model.vms.resources import SetupRow
from vmtop.model.vms.rows import VmRow
from vmtop.tui.screens.draw_context import DrawContext, of_vm
from vmtop.tui.screens.open_vm import of_open_vm, title_of
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.fact_list import Fact, fact_list, phrase
from vmtop.tui.widgets.lines import Block, beside, split
from vmtop.tui.widgets.table import Pane

SERVICES_PANE = Pane(
    "vm-services", VM_SERVICES.title, "net", VM_SERVICES, without=("vm",), sort="kind"
)


def _identity(vm: VmRow) -> list[Fact]:
    describe = partial(phrase, VMS, vm)
    managed = describe(("{}", "manager"), (" as {}", "id"), (" in project {}", "project"))
    slow = [("  emulated in software, many times slower than KVM", "warning")]
    return [
        ("Manager", managed if vm.manager else [("none known", "dim")]),
        (
            "Process",
            describe(("pid {}", "pid"), (", up {}", "uptime_s"), (", asked through {}", "monitor")),
        ),
        ("Accelerator", describe(("{}", "accelerator")) + slow * (vm.accelerator == "tcg")),
    ]


def _cpu(vm: VmRow, setup: SetupRow) -> list[Fact]:
    describe, unlimited = (
        partial(phrase, VM_SETUP, setup),
        setup.throttled_pct == 0 and not setup.quota_pct,
    )
    return [
        ("vCPUs", describe(("{}", "vcpus"), (" of at most {}", "max_vcpus"))),
        ("Pinned", describe(("{}", "pinning"))),
        ("Quota", [("none", "bold")] if unlimited else describe(("{}% of a core", "quota_pct"))),
        ("Throttled", describe(("{}% of periods", "throttled_pct"))),
        ("Nodes", describe(("{}", "vcpu_nodes"))),
        ("Steal", phrase(VMS, vm, ("{}%", "steal_pct"))),
    ]


def _memory(vm: VmRow, setup: SetupRow) -> list[Fact]:
    describe = partial(phrase, VM_SETUP, setup)
    return [
        ("Size", phrase(VMS, vm, ("{}", "memory_bytes"), (", resident {}", "rss_bytes"))),
        (
            "Balloon",
            describe(
                ("leaves {}" if setup.balloon_bytes else "{}", "balloon_bytes"),
                (", limit {}", "memory_limit_bytes"),
            ),
        ),
        ("Nodes", describe(("{}", "memory_nodes"), (", {}% remote", "remote_memory_pct"))),
        ("Huge", describe(("{} reserved", "hugetlb_bytes"), (", {} THP", "thp_bytes"))),
        ("KSM", describe(("{} merged", "ksm_bytes"))),
        (
            "Swapped",
            phrase(VMS, vm, ("{}", "swap_bytes"))
            + describe((", {} faults/s", "major_faults_per_s")),
        ),
    ]


@of_open_vm
def draw(context: DrawContext, vm: VmRow, width: int, height: int) -> Block:
    setup = next(row for row in context.frame.vm_setup if row.key == vm.key)
    left, right = split(width, 2)
    block = box(fact_list(_identity(vm), width - 2), width, 5, title_of(vm), "Esc back")
    block += beside(
        box(fact_list(_cpu(vm, setup), left - 2), left, 8, [("CPU", "cpu bold")]),
        box(fact_list(_memory(vm, setup), right - 2), right, 8, [("Memory", "memory bold")]),
    )
    services = context.rows(SERVICES_PANE, of_vm(context.frame.vm_services, vm.key))
    empty = ["It has no guest agent, share or display."]
    return block + context.table(SERVICES_PANE, services, width, height - len(block), empty)
