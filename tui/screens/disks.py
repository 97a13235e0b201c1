"""iostat -x for every block device, and the latency of each."""

from vmtop.fields.disks import DISKS
from vmtop.fields.host import SYSTEM
from vmtop.sample.core import OK
from vmtop.sample.trace import FTRACE
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("disks", "Disks", "disk", DISKS)
LATENCY_PANE = Pane(
    "latency",
    "Latency, from issue to completion",
    "disk",
    DISKS,
    fields=("name", "p50_ms", "p99_ms", "max_ms", "await_ms", "ios_per_s"),
    sparks=("p99_ms", "p50_ms"),
    sort="p99_ms",
)
_CHARTS = (
    ("IOPS", "ios_per_s", "disk"),
    ("await", "await_ms", "disk"),
    ("%util", "util_pct", "disk"),
    ("p99", "p99_ms", "disk"),
)
_LATENCY_CHARTS = (
    ("p50", "p50_ms", "disk"),
    ("p99", "p99_ms", "disk"),
    ("max", "max_ms", "disk"),
    ("await", "await_ms", "disk"),
)


def draw(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(PANE)
    selected = scene.selected(PANE, rows)
    charts = scene.charts_below(DISKS, selected, _CHARTS, width, height, CHROME + len(rows))
    table = scene.table(PANE, rows, width, height - len(charts), why_none(scene), totals(scene))
    return table + charts


def draw_latency(scene: Scene, width: int, height: int) -> Block:
    pane, trace = LATENCY_PANE, scene.frame.sample.reading(FTRACE)
    if trace.status != OK:
        return scene.table(pane, [], width, height, scene.why_empty(FTRACE.name, ""))
    rows = scene.rows(pane, [disk for disk in scene.frame.disks if disk.kind != "partition"])
    selected = scene.selected(pane, rows)
    charts = scene.charts_below(DISKS, selected, _LATENCY_CHARTS, width, height, CHROME + len(rows))
    note = "~ sampled" if any(row.sampled for row in rows) else "from ftrace"
    return scene.table(pane, rows, width, height - len(charts), why_none(scene), note) + charts


def why_none(scene: Scene) -> list[str]:
    return scene.why_empty("diskstats", "This host has no block device.")


def totals(scene: Scene) -> str:
    host = scene.frame.system[0]
    iops, read, written = (
        SYSTEM[f"disk_{name}_per_s"].show(host) for name in ("ios", "read_bytes", "write_bytes")
    )
    return f"{iops} IOPS  read {read}/s  write {written}/s"
