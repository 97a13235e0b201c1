"""Single events of KVM, the block layer and QEMU, on one timeline."""

from vmtop.fields.lines import TRACE
from vmtop.model.lines import LineRow
from vmtop.sample.core import OK, UNUSED
from vmtop.sample.lines import LINES
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.lines import Block
from vmtop.tui.widgets.table import Pane

PANE = Pane("trace", "Trace", "kvm", TRACE, follows=True)
SCROLLBACK = 10_000


def draw(scene: Scene, width: int, height: int) -> Block:
    lines: list[LineRow] = []
    for point in reversed(scene.history.points):
        if len(lines) < SCROLLBACK:
            lines[:0] = point.lines
    reading = scene.frame.sample.reading(LINES)
    empty = scene.why_empty(LINES.name, "No event yet.")
    if reading.status == UNUSED and "switched off" not in reading.detail:
        empty = ["Events are read only while this view is open on a live host, or with --trace."]
    note = "" if reading.data is None else "~ sampled" if reading.data.sampled else "every event"
    note += "" if reading.data is None or reading.status == OK else ", but not QEMU's: see view 7"
    return scene.table(PANE, scene.rows(PANE, lines), width, height, empty, note)
