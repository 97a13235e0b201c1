"""How long VMs wait for a CPU, and for whom."""

from vmtop.fields.latency import CPU_HOLDERS, LATENCIES
from vmtop.model.latency import RUNQ
from vmtop.tui.screens import latency
from vmtop.tui.screens.scene import Scene, of_vm
from vmtop.tui.widgets.lines import Block, share
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane("runq", "Waits for a CPU", "cpu", LATENCIES, without=("measure", "kind"))
HOLDERS_PANE = Pane("runq-holders", "Who had the CPU", "cpu", CPU_HOLDERS)


def draw(scene: Scene, width: int, height: int) -> Block:
    rows = scene.rows(PANE, [row for row in scene.frame.latencies if row.measure == RUNQ])
    selected = scene.pinned(PANE, rows)
    empty = latency.why_untraced(scene, "No VM has waited for a CPU.")
    if selected is None:
        return scene.table(PANE, rows, width, height, empty)
    holders = scene.rows(HOLDERS_PANE, of_vm(scene.frame.cpu_holders, selected.key[0]))
    least = [CHROME + 1, CHROME + 1, 10 if height >= 26 else height]
    top, middle, bottom = share(height, least, [CHROME + len(rows), CHROME + 7, height])
    return [
        *scene.table(PANE, rows, width, top, empty),
        *scene.table(HOLDERS_PANE, holders, width, middle, ["Nobody, in this interval."]),
        *(latency.distribution(scene, selected, width, bottom) if bottom else []),
    ]
