"""iostat -x for every block device."""

from vmtop.fields.disks import DISKS
from vmtop.fields.host import SYSTEM
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("disks", "Disks", "disk", DISKS)
_CHARTS = (
    ("IOPS", "ios_per_s", "disk"),
    ("await", "await_ms", "disk"),
    ("%util", "util_pct", "disk"),
    ("p99", "p99_ms", "disk"),
)


def draw(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(PANE)
    selected = scene.selected(PANE, rows)
    charts = scene.charts_below(DISKS, selected, _CHARTS, width, height, CHROME + len(rows))
    table = scene.table(PANE, rows, width, height - len(charts), why_none(scene), totals(scene))
    return table + charts


def why_none(scene: Scene) -> list[str]:
    return scene.why_empty("diskstats", "This host has no block device.")


def totals(scene: Scene) -> str:
    host = scene.frame.system[0]
    iops, read, written = (
        SYSTEM[f"disk_{name}_per_s"].show(host) for name in ("ios", "read_bytes", "write_bytes")
    )
    return f"physical: {iops} IOPS  read {read}/s  write {written}/s"
