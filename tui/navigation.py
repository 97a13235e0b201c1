"""Where a row, or an entry of the command palette, leads."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from vmtop.fields.disks import DISKS
from vmtop.fields.field import Row, Table
from vmtop.fields.net import LINKS
from vmtop.model.frame import Frame
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import key_of
from vmtop.tui.drawing.table import Pane
from vmtop.tui.state import ViewState
from vmtop.tui.tabs import TABS
from vmtop.tui.views import disks, net, paths, stores, vms

_FULL_VIEWS = {DISKS.id: ("disks", disks.PANE), LINKS.id: ("net", net.LINKS_PANE)}
_VM_VIEWS = {"setup": "vm-setup", "storage": "vm-disks", "jobs": "vm-disks", "paths": "vm-net"}
_VM_VIEWS |= {"stores": "vm-disks"}
_VM_VIEWS |= dict.fromkeys(("latency", "waterfall"), "vm-latency")


def vm_of_row(row: Row | None, frame: Frame) -> VmRow | None:
    """The VM that a row is, or belongs to."""
    if row is None:
        return None
    key = row.key[0] if isinstance(row.key, tuple) else row.key
    by_key = (vm for vm in frame.vms if vm.key == key)
    named = getattr(row, "vm", getattr(row, "victim", None))
    return next(by_key, None) or frame.vm_of(named)


def open_row(state: ViewState, table: Table, row: Row, frame: Frame) -> None:
    if vm := vm_of_row(row, frame):
        _open_vm(state, vm, _VM_VIEWS.get(state.view, "vm"))
    elif table.id in _FULL_VIEWS:
        select(state, *_FULL_VIEWS[table.id], row.key)
    elif (key := key_of(getattr(row, "victim", None))) in [vm.key for vm in frame.ended_vms]:
        select(state, "health", vms.ENDED_PANE, key)


def destinations(state: ViewState, frame: Frame | None) -> Iterator[tuple[str, Callable[[], None]]]:
    """What the command palette can find, and how to get there."""
    for tab, views in TABS.items():
        for name, title in views.items():
            yield f"View {tab}: {title}".removesuffix(": "), partial(_show, state, name)
    if frame is None:
        return
    for vm in frame.vms:
        yield f"VM {vm.name}", partial(_open_vm, state, vm, "vm")
    by_key = {vm.key: vm for vm in frame.vms}
    for nic in frame.vm_nics:
        known = " ".join(filter(None, (nic.vm, nic.name, nic.ip, nic.mac)))
        yield f"Path to {known}", partial(_open_nic, state, by_key[nic.key[0]], nic.key)
    for store in frame.stores:
        yield f"Store {store.name}", partial(select, state, "stores", stores.PANE, store.key)
    for word, rows, table in (("Disk", frame.disks, DISKS), ("Link", frame.links, LINKS)):
        for row in rows:
            yield f"{word} {row.name}", partial(select, state, *_FULL_VIEWS[table.id], row.key)


def _show(state: ViewState, view: str) -> None:
    state.view, state.vm = view, None


def _open_vm(state: ViewState, vm: VmRow, view: str) -> None:
    state.vm, state.vm_view = (vm.key, vm.name), view


def _open_nic(state: ViewState, vm: VmRow, key: Hashable) -> None:
    _open_vm(state, vm, "vm-net")
    state.panes[paths.OWN_PANE.id].selected = key


def select(state: ViewState, view: str, pane: Pane, key: Hashable) -> None:
    state.vm, state.filter = None, ""
    state.view, state.focus[view], state.panes[pane.id].selected = view, pane.id, key
