"""The Setup view of one VM: its identity, CPUs, memory and services."""

from functools import partial

from textual.app import ComposeResult

from vmtop.fields.resources import VM_SERVICES, VM_SETUP
from vmtop.fields.vms import VMS
from vmtop.model.vms.resources import SetupRow
from vmtop.model.vms.rows import VmRow
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.fact_list import Fact, fact_list, phrase
from vmtop.tui.drawing.lines import Block, beside, split
from vmtop.tui.drawing.table import Pane
from vmtop.tui.views.parts import table_of_vm, title_of
from vmtop.tui.widgets.picture import Picture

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


def _facts(context: DrawContext, width: int, _: int) -> Block:
    vm, (left, right) = context.vm, split(width, 2)
    setup = next(row for row in context.frame.vm_setup if row.key == vm.key)
    return box(fact_list(_identity(vm), width - 2), width, 5, title_of(vm)) + beside(
        box(fact_list(_cpu(vm, setup), left - 2), left, 8, [("CPU", "cpu bold")]),
        box(fact_list(_memory(vm, setup), right - 2), right, 8, [("Memory", "memory bold")]),
    )


def compose() -> ComposeResult:
    yield Picture(_facts, lambda *_: 5 + 8, classes="fit")
    yield table_of_vm(SERVICES_PANE, "It has no guest agent, share or display.")
