"""The disks of VMs from guest to device, and the jobs that copy them."""

from functools import partial

from vmtop.fields.storage import IO_LIMITS, JOBS, VM_STORAGE
from vmtop.fields.text import printable
from vmtop.model.storage import StorageRow
from vmtop.model.vms import VmRow
from vmtop.tui.screens.open_vm import of_open_vm
from vmtop.tui.screens.scene import Scene, of_vm
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES, meter
from vmtop.tui.widgets.lines import Block, Line, share
from vmtop.tui.widgets.sheet import Fact, phrase, sheet
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("storage", "Storage", "disk", VM_STORAGE)
OWN_PANE = Pane("vm-storage", "Disks", "disk", VM_STORAGE, without=("vm",), sort="name")
JOBS_PANE = Pane("jobs", "Block jobs and migrations", "accent", JOBS)
OWN_JOBS_PANE = Pane("vm-jobs", "Jobs", "accent", JOBS, without=("vm",), sort="kind")
_SHEET = 10
_NONE: Line = [("none", "dim")]


def _limits(scene: Scene, disk: StorageRow) -> Line:
    line: Line = []
    for row in (row for row in scene.frame.io_limits if row.key[:2] == disk.key):
        parts = (("{} ", "limit"), ("{} by ", "kind"), ("{}", "set_by"), (", {}% used", "used_pct"))
        line += [("; " * bool(line), "dim"), *phrase(IO_LIMITS, row, *parts)]
    return line or [("none known", "dim")]


def _facts(scene: Scene, disk: StorageRow) -> list[Fact]:
    say, mode = partial(phrase, VM_STORAGE, disk), disk.effective_cache_mode or disk.cache_mode
    lies_on = say(
        ("{}", "filesystem"),
        (" at {}", "mount"),
        (" on {}", "devices"),
        (", {} free", "free_bytes"),
    )
    cache = say(("{}", "cache_mode")) if disk.cache_mode or not mode else []
    if mode and mode != disk.cache_mode:
        cache += say((", switched to {}" if disk.cache_mode else "{}", "effective_cache_mode"))
    cache += [(f": {disk.safety}" if disk.safety else "", "warning" if mode == "unsafe" else "dim")]
    return [
        (
            "Image",
            say(
                ("{}", "file"),
                (" as {}", "format"),
                (", {}", "size_bytes"),
                (", takes {}", "allocated_bytes"),
            ),
        ),
        ("Backing", _NONE if disk.backing_depth == 0 else say(("{}", "backing"))),
        ("Snapshots", _NONE if disk.snapshot_count == 0 else say(("{}", "snapshots"))),
        (
            "Lies on",
            (lies_on if disk.mount else say(("{}", "devices")))
            + [(" and hangs", "critical")] * disk.hung,
        ),
        ("Cache", cache),
        ("Served by", say(("{}", "iothread"), (", aio {}", "aio"), (", queues {}", "queues"))),
        ("Limits", _limits(scene, disk)),
        ("Errors", say(("{}", "io_status"), (", {} failed requests", "failures"))),
    ]


def _sheet(scene: Scene, disk: StorageRow | None, width: int, height: int) -> Block:
    if disk is None:
        return box([], width, height, [("No disk", "dim")])
    title = [
        (printable(f"{disk.vm} {disk.name}"), "disk bold"),
        (" read-only" * bool(disk.read_only), "dim"),
    ]
    return box(sheet(_facts(scene, disk), width - 2), width, height, title)


def draw(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(PANE)
    below = _SHEET if rows and height >= _SHEET + CHROME + 2 else 0
    table = scene.table(PANE, rows, width, height - below, ["No VM has a disk that is known."])
    return table + _sheet(scene, scene.selected(PANE, rows), width, below)


@of_open_vm
def draw_of_vm(scene: Scene, vm: VmRow, width: int, height: int) -> Block:
    disks = scene.rows(OWN_PANE, of_vm(scene.frame.vm_storage, vm.key))
    jobs = scene.rows(OWN_JOBS_PANE, of_vm(scene.frame.jobs, vm.key))
    least = [CHROME + 1, _SHEET, CHROME + 1]
    top, middle, bottom = share(height, least, [CHROME + len(disks), _SHEET, height])
    no_jobs = "No block job or migration runs." if vm.monitor else "Unknown without QMP or libvirt."
    return [
        *scene.table(OWN_PANE, disks, width, top, ["None known."]),
        *_sheet(scene, scene.selected(OWN_PANE, disks), width, middle),
        *scene.table(OWN_JOBS_PANE, jobs, width, bottom, [no_jobs]),
    ]


def draw_jobs(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(JOBS_PANE)
    shown = rows[scene.state.panes[JOBS_PANE.id].top :][: max(height // 2 - 3, 0)]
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
        box(sheet(bars, width - 2), width, len(bars) + 2, [("Progress", "accent bold")])
        if bars
        else []
    )
    return (
        scene.table(
            JOBS_PANE, rows, width, height - len(below), ["No block job or migration runs."]
        )
        + below
    )
