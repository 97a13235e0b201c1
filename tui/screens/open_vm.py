"""Helpers for the views of the open VM: looking it up, and its title."""

from collections.abc import Callable

from vmtop.fields.text import printable
from vmtop.fields.vms import VMS
from vmtop.model.vms.rows import VmRow
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.charts import LEVEL_ROLES
from vmtop.tui.widgets.lines import Block, Line, paragraph


def of_open_vm(
    draw: Callable[[DrawContext, VmRow, int, int], Block],
) -> Callable[[DrawContext, int, int], Block]:
    def draw_if_there(context: DrawContext, width: int, height: int) -> Block:
        key, name = context.state.vm or ("", "")
        if vm := next((row for row in context.frame.vms if row.key == key), None):
            return draw(context, vm, width, height)
        ended = (row for row in context.frame.ended_vms if row.key == key)
        why = next((f": {row.reason}" for row in ended), "")
        gone = paragraph(f"This VM does not run now{why}. Esc goes back.", width - 2)
        return box(gone, width, height, [(printable(name), "bold")])

    return draw_if_there


def title_of(vm: VmRow) -> Line:
    state = VMS["state"]
    role = LEVEL_ROLES[state.level(vm)] or "ok"
    words = ": ".join(filter(None, (vm.state, vm.state_reason)))
    return [(printable(vm.name), "accent bold"), (printable(words and f" {words}"), role)]
