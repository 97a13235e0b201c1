"""The Storage and Jobs views: VM disks from guest to device, block jobs and migrations."""

from functools import partial

from textual.app import ComposeResult

from vmtop.fields.storage import IO_LIMITS, JOBS, VM_STORAGE
from vmtop.fields.text import printable
from vmtop.model.storage.drive_setup import StorageRow
from vmtop.tui.drawing.charts import LEVEL_ROLES, meter
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.fact_list import Fact, fact_list, phrase
from vmtop.tui.drawing.lines import Line
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.parts import table_of_vm
from vmtop.tui.views.stores import path_of
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.text import Framed, TextPane

PANE = Pane("storage", "Storage", "disk", VM_STORAGE)
OWN_PANE = Pane("vm-storage", "Disks", "disk", VM_STORAGE, without=("vm",), sort="name")
JOBS_PANE = Pane("jobs", "Block jobs and migrations", "accent", JOBS)
OWN_JOBS_PANE = Pane("vm-jobs", "Jobs", "accent", JOBS, without=("vm",), sort="kind")
_NO_JOBS = "No block job or migration runs."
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


def _facts_of(pane: Pane) -> TextPane:
    def content(context: DrawContext, width: int) -> Framed | None:
        if (disk := context.selected(pane)) is None:
            return None
        name = printable(f"{disk.vm} {disk.name}")
        title = [(name, "disk bold"), (" read-only" * bool(disk.read_only), "dim")]
        return Framed(title, fact_list(_facts(context, disk), width))

    return TextPane(content)


def compose() -> ComposeResult:
    yield TablePane(
        PANE, lambda c: Listing(c.rows(PANE), ["No VM has a disk that is known."]), "", 2
    )
    yield _facts_of(PANE)


def compose_of_vm() -> ComposeResult:
    def jobs(context: DrawContext) -> Listing:
        empty = _NO_JOBS if context.vm.monitor else "Unknown without QMP or libvirt."
        return Listing(context.rows_of_vm(OWN_JOBS_PANE), [empty])

    yield table_of_vm(OWN_PANE, "None known.", "fit")
    yield _facts_of(OWN_PANE)
    yield TablePane(OWN_JOBS_PANE, jobs)


def compose_jobs() -> ComposeResult:
    yield TablePane(JOBS_PANE, lambda context: Listing(context.rows(JOBS_PANE), [_NO_JOBS]))
    yield TextPane(_progress, "progress")


def _progress(context: DrawContext, width: int) -> Framed | None:
    bars = []
    for job in context.listed(JOBS_PANE)[context.state.panes[JOBS_PANE.id].top :]:
        role = LEVEL_ROLES[JOBS.level(job)] or "accent"
        bar = meter((job.done_pct or 0) / 100, max(width - 46, 4), role)
        figures = phrase(JOBS, job, (" {}%", "done_pct"), (" {} left", "eta_s"))
        bars.append((printable(f"{job.vm} {job.kind}")[:24], bar + figures))
    return Framed([("Progress", "accent bold")], fact_list(bars, width)) if bars else None
