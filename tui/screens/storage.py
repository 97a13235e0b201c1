"""The Storage and Jobs views: VM disks from guest to device, block jobs and migrations."""

from functools import partial

from vmtop.fields.storage import IO_LIMITS, JOBS, VM_STORAGE
from vmtop.fields.text import printable
from vmtop.model.storage.drive_setup import StorageRow
from vmtop.model.vms.rows import VmRow
from vmtop.tui.screens.draw_context import DrawContext, of_vm
from vmtop.tui.screens.open_vm import of_open_vm
from vmtop.tui.screens.stores import path_of
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES, meter
from vmtop.tui.widgets.fact_list import Fact, fact_list, phrase
from vmtop.tui.widgets.lines import Block, Line, allocate
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("storage", "Storage", "disk", VM_STORAGE)
OWN_PANE = Pane("vm-storage", "Disks", "disk", VM_STORAGE, without=("vm",), sort="name")
JOBS_PANE = Pane("jobs", "Block jobs and migrations", "accent", JOBS)
OWN_JOBS_PANE = Pane("vm-jobs", "Jobs", "accent", JOBS, without=("vm",), sort="kind")
_FACTS_HEIGHT = 10
_NONE: Line = [("none", "dim")]


def _limits(context: DrawContext, disk: StorageRow) -> Line:
    line: Line = []
    for row in (row for row in context.frame.io_limits if row.key[:2] == disk.key):
        parts = (("{} ", "limit"), ("{} by ", "kind"), ("{}", "set_by"), (", {}% used", "used_pct"))
        line += [("; " * bool(line), "dim"), *phrase(IO_LIMITS, row, *parts)]
        line += [(" (as set at start)", "dim")] * (row.as_of == "start")
    return line or [("none known", "dim")]


def _facts(context: DrawContext, disk: StorageRow) -> list[Fact]:
    describe, mode = partial(phrase, VM_STORAGE, disk), disk.effective_cache_mode or disk.cache_mode
    location = describe(
        ("{}", "filesystem"),
        (" at {}", "mount"),
        (" on {}", "devices"),
        (", {} free", "free_bytes"),
    )
    cache = describe(("{}", "cache_mode")) if disk.cache_mode or not mode else []
    if mode and mode != disk.cache_mode:
        cache += describe((", switched to {}" if disk.cache_mode else "{}", "effective_cache_mode"))
    cache += [(f": {disk.safety}" if disk.safety else "", "warning" if mode == "unsafe" else "dim")]
    below = (location if disk.mount else describe(("{}", "devices"))) + [
        (" and hangs" * disk.hung, "critical")
    ]
    backing = _NONE if disk.backing_depth == 0 else describe(("{}", "backing"))
    snapshots = _NONE if disk.snapshot_count == 0 else describe(("{}", "snapshots"))
    return [
        (
            "Image",
            describe(
                ("{}", "file"),
                (" as {}", "format"),
                (", {}", "size_bytes"),
                (", takes {}", "allocated_bytes"),
            ),
        ),
        ("Backing", [*backing, ("   Snapshots  ", "dim"), *snapshots]),
        *([("Lies on", below)] if disk.mount or disk.devices else []),
        ("Store", path_of(context, disk.key) or [("unknown", "dim")]),
        ("Cache", cache),
        ("Served by", describe(("{}", "iothread"), (", aio {}", "aio"), (", queues {}", "queues"))),
        ("Limits", _limits(context, disk)),
        ("Errors", describe(("{}", "io_status"), (", {} failed requests", "failures"))),
    ]


def _fact_box(context: DrawContext, disk: StorageRow | None, width: int, height: int) -> Block:
    if disk is None:
        return box([], width, height, [("No disk", "dim")])
    title = [
        (printable(f"{disk.vm} {disk.name}"), "disk bold"),
        (" read-only" * bool(disk.read_only), "dim"),
    ]
    return box(fact_list(_facts(context, disk), width - 2), width, height, title)


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE)
    below = _FACTS_HEIGHT if rows and height >= _FACTS_HEIGHT + CHROME + 2 else 0
    table = context.table(PANE, rows, width, height - below, ["No VM has a disk that is known."])
    return table + _fact_box(context, context.selected(PANE, rows), width, below)


@of_open_vm
def draw_of_vm(context: DrawContext, vm: VmRow, width: int, height: int) -> Block:
    disks = context.rows(OWN_PANE, of_vm(context.frame.vm_storage, vm.key))
    jobs = context.rows(OWN_JOBS_PANE, of_vm(context.frame.jobs, vm.key))
    minimum = [CHROME + 1, _FACTS_HEIGHT, CHROME + 1]
    top, middle, bottom = allocate(height, minimum, [CHROME + len(disks), _FACTS_HEIGHT, height])
    no_jobs = "No block job or migration runs." if vm.monitor else "Unknown without QMP or libvirt."
    return [
        *context.table(OWN_PANE, disks, width, top, ["None known."]),
        *_fact_box(context, context.selected(OWN_PANE, disks), width, middle),
        *context.table(OWN_JOBS_PANE, jobs, width, bottom, [no_jobs]),
    ]


def draw_jobs(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(JOBS_PANE)
    shown = rows[context.state.panes[JOBS_PANE.id].top :][: max(height // 2 - 3, 0)]
    bars = [
        (
            printable(f"{job.vm} {job.kind}")[:24],
            [
                *meter(
                    (job.done_pct or 0) / 100,
                    max(width - 48, 4),
                    LEVEL_ROLES[JOBS.level(job)] or "accent",
                ),
                *phrase(JOBS, job, (" {}%", "done_pct"), (" {} left", "eta_s")),
            ],
        )
        for job in shown
    ]
    below = (
        box(fact_list(bars, width - 2), width, len(bars) + 2, [("Progress", "accent bold")])
        if bars
        else []
    )
    return (
        context.table(
            JOBS_PANE, rows, width, height - len(below), ["No block job or migration runs."]
        )
        + below
    )
