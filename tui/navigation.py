"""Moving about in the pane that has the focus."""

from vmtop.fields.disks import DISKS
from vmtop.fields.exits import EXITS
from vmtop.fields.net import LINKS
from vmtop.fields.vms import VMS
from vmtop.model.frame import Frame
from vmtop.tui.screens import disks, net
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.table import Drawn

_FULL_VIEWS = {DISKS.id: ("disks", disks.PANE), LINKS.id: ("net", net.LINKS_PANE)}


def move(state: ViewState, drawn: Drawn, rows: int) -> None:
    if drawn.rows:
        pane = state.panes[drawn.pane.id]
        pane.index = max(0, min(pane.index + rows, len(drawn.rows) - 1))
        pane.selected = drawn.rows[pane.index].key


def step_sort(state: ViewState, drawn: Drawn, step: int) -> None:
    pane, names = state.panes[drawn.pane.id], [field.id for field in drawn.fields]
    now = drawn.pane.sort_id(pane)
    place = names.index(now) + step if now in names else min(step, 0)
    pane.sort, pane.reverse = names[place % len(names)], False
    pane.column_page = 0  # Where the sorted column always is.


def open_selected(state: ViewState, drawn: Drawn, frame: Frame) -> None:
    move(state, drawn, 0)
    row, table = drawn.rows[state.panes[drawn.pane.id].index], drawn.pane.table
    if table is VMS:
        state.vm = row.key, row.name
    elif table is EXITS:
        state.vm = row.key[0], row.vm
    elif vm := next((vm for vm in frame.vms if vm.name == getattr(row, "vm", None)), None):
        state.vm = vm.key, vm.name
    elif table.id in _FULL_VIEWS:
        state.tab, pane = _FULL_VIEWS[table.id]
        state.focus[state.tab], state.panes[pane.id].selected = pane.id, row.key
