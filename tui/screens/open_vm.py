"""What all views of one VM have in common."""

from collections.abc import Callable

from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model.vms import VmRow
from vmtop.tui.screens.scene import Scene
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES
from vmtop.tui.widgets.lines import Block, Line, paragraph


def of_open_vm(
    draw: Callable[[Scene, VmRow, int, int], Block],
) -> Callable[[Scene, int, int], Block]:
    def draw_if_there(scene: Scene, width: int, height: int) -> Block:
        key, name = scene.state.vm or ("", "")
        if vm := next((row for row in scene.frame.vms if row.key == key), None):
            return draw(scene, vm, width, height)
        gone = paragraph("This VM does not run now. Esc goes back.", width - 2)
        return box(gone, width, height, [(printable(name), "bold")])

    return draw_if_there


def title_of(vm: VmRow) -> Line:
    state = VMS["state"]
    role = LEVEL_ROLES[state.level(vm)] or "ok"
    words = ": ".join(filter(None, (vm.state, vm.state_reason)))
    return [(printable(vm.name), "accent bold"), (printable(words and f" {words}"), role)]
