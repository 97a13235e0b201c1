"""Selection, sorting and opening of rows in the focused pane."""

from collections.abc import Hashable

from vmtop.fields.disks import DISKS
from vmtop.fields.net import LINKS
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import key_of
from vmtop.tui.screens import disks, net, vms
from vmtop.tui.state import ViewState
from vmtop.tui.widgets.table import DrawnPane, Pane

_FULL_VIEWS = {DISKS.id: ("disks", disks.PANE), LINKS.id: ("net", net.LINKS_PANE)}
_VM_VIEWS = {"setup": "vm-setup", "storage": "vm-disks", "jobs": "vm-disks", "paths": "vm-net"}
_VM_VIEWS |= {"stores": "vm-disks"}
_VM_VIEWS |= dict.fromkeys(("latency", "waterfall"), "vm-latency")


def move(state: ViewState, drawn: DrawnPane, rows: int) -> None:
    if drawn.rows:
        pane = state.panes[drawn.pane.id]
        pane.index = max(0, min(pane.index + rows, len(drawn.rows) - 1))
        at_the_end = drawn.pane.follows and pane.index == len(drawn.rows) - 1
        pane.selected = None if at_the_end else drawn.rows[pane.index].key


def step_sort(state: ViewState, drawn: DrawnPane, step: int) -> None:
    pane, names = state.panes[drawn.pane.id], [field.id for field in drawn.fields]
    now = drawn.pane.sort_id(pane)
    index = names.index(now) + step if now in names else min(step, 0)
    pane.sort, pane.reverse = names[index % len(names)], False
    pane.column_page = 0  # The sorted column is always on the first page.


def selected_vm(state: ViewState, drawn: DrawnPane, frame: Frame) -> VmRow | None:
    """The VM that the selected row is, or belongs to."""
    if not drawn.rows:
        return None
    row = drawn.rows[min(state.panes[drawn.pane.id].index, len(drawn.rows) - 1)]
    key = row.key[0] if isinstance(row.key, tuple) else row.key
    by_key = (vm for vm in frame.vms if vm.key == key)
    named = getattr(row, "vm", getattr(row, "victim", None))
    return next(by_key, None) or frame.vm_of(named)


def open_selected(state: ViewState, drawn: DrawnPane, frame: Frame) -> None:
    move(state, drawn, 0)
    row, table = drawn.rows[state.panes[drawn.pane.id].index], drawn.pane.table
    if vm := selected_vm(state, drawn, frame):
        state.vm, state.vm_view = (vm.key, vm.name), _VM_VIEWS.get(state.view, "vm")
    elif table.id in _FULL_VIEWS:
        _select(state, *_FULL_VIEWS[table.id], row.key)
    elif (key := key_of(getattr(row, "victim", None))) in [vm.key for vm in frame.ended_vms]:
        _select(state, "health", vms.ENDED_PANE, key)


def _select(state: ViewState, view: str, pane: Pane, key: Hashable) -> None:
    state.view, state.focus[view], state.panes[pane.id].selected = view, pane.id, key
