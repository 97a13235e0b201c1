"""The Memory view: each VM's waits for memory, the host's reclaim, limits, and who holds memory."""

from functools import partial

from textual.app import ComposeResult

from vmtop.fields.memory import HOST_MEMORY, MEMORY_HOLDERS, MEMORY_LIMITS, VM_MEMORY
from vmtop.model.frame import Frame
from vmtop.model.memory.holders import MemoryHolderRow
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.fact_list import Fact, fact_list, phrase
from vmtop.tui.drawing.lines import Block, Line, beside, split
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.vms import why_no_vms
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane

PANE = Pane("memory", "VMs", "memory", VM_MEMORY)
LIMITS_PANE = Pane("memory-limits", "Limits", "memory", MEMORY_LIMITS)
HOLDERS_PANE = Pane("memory-holders", "Who holds memory", "memory", MEMORY_HOLDERS)
_HOST_HEIGHT = 5
_OFF: Line = [("off", "dim")]


def _reclaim(frame: Frame) -> list[Fact]:
    describe = partial(phrase, HOST_MEMORY, frame.host_memory[0])
    return [
        ("Free", describe(("{} available", "available_bytes"))),
        (
            "Swap",
            describe(("in {}/s", "swap_in_bytes_per_s"), (", out {}/s", "swap_out_bytes_per_s")),
        ),
        (
            "Reclaim",
            describe(
                ("direct {}/s", "direct_reclaims_per_s"), (", kswapd {}/s", "kswapd_bytes_per_s")
            ),
        ),
    ]


def _moving(frame: Frame) -> list[Fact]:
    host = frame.host_memory[0]
    describe = partial(phrase, HOST_MEMORY, host)
    ksm = describe(("saves {}", "ksm_saved_bytes"), (", {} copies/s", "ksm_copies_per_s"))
    numa = describe(("{} faults/s", "numa_faults_per_s"), (", {}/s", "numa_migrated_bytes_per_s"))
    return [
        ("Compact", describe(("{} stalls/s", "compactions_per_s"), (", {}", "thp_defrag"))),
        ("KSM", _OFF if host.ksm_runs is False and not host.ksm_saved_bytes else ksm),
        ("NUMA", _OFF if host.numa_balancing == 0 else numa),
    ]


def _host(frame: Frame, width: int) -> Block:
    left, right = split(width, 2)
    return beside(
        box(fact_list(_reclaim(frame), left - 2), left, _HOST_HEIGHT, [("Host", "memory bold")]),
        box(fact_list(_moving(frame), right - 2), right, _HOST_HEIGHT, [("Pages", "memory bold")]),
    )


def _holders(frame: Frame) -> list[MemoryHolderRow]:
    """While only limits are hit, those outside them are of no interest."""
    host, rows = frame.host_memory[0], frame.memory_holders
    hit = {row.key for row in frame.memory_limits if row.hits_per_s}
    if not hit or host.kswapd_bytes_per_s or host.direct_reclaims_per_s:
        return rows
    return [row for row in rows if hit.intersection(row.limits)]


def compose() -> ComposeResult:
    """The host's figures give way first, because a finding's evidence repeats them."""
    yield TablePane(
        PANE, lambda c: Listing(c.rows(PANE), why_no_vms(c), "", c.parties), least_rows=3
    )
    yield TablePane(
        HOLDERS_PANE, lambda c: Listing(c.rows(HOLDERS_PANE, _holders(c.frame))), "fit optional", 2
    )
    yield TablePane(LIMITS_PANE, classes="fit optional")
    yield Picture(lambda c, width, _: _host(c.frame, width), lambda *_: _HOST_HEIGHT, classes="fit")
