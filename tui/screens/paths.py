"""The Paths view: each hop from a VM's NIC to the physical link."""

from vmtop.fields.net import PATHS, VM_NICS
from vmtop.model.net.links import NicRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.labels import key_of
from vmtop.tui.screens.draw_context import DrawContext, of_vm
from vmtop.tui.screens.open_vm import of_open_vm
from vmtop.tui.widgets.lines import Block, allocate
from vmtop.tui.widgets.table import CHROME, Pane

NICS_PANE = Pane("paths-nics", "NICs", "net", VM_NICS, sparks=("rx_bytes_per_s",), sort="vm")
OWN_PANE = Pane("vm-net-nics", "NICs", "net", VM_NICS, without=("vm",), sort="name")
_IN_DETAIL = ("role", "qdisc", "qdisc_drops_per_s", "limit_drops_per_s")
_HIDDEN = ("vm", "nic", "hop", "depth", "bytes_per_s", "backlog_bytes", *_IN_DETAIL)
PANE = Pane("paths", "Path", "net", PATHS, without=_HIDDEN)


def _draw(context: DrawContext, pane: Pane, nics: list[NicRow], width: int, height: int) -> Block:
    nic = context.selected(pane, nics)
    hops = [row for row in context.frame.paths if nic and row.key[:2] == nic.key]
    minimum = CHROME + 1
    top, bottom = allocate(
        height, [minimum, minimum], [CHROME + len(nics), max(CHROME + len(hops), height * 3 // 5)]
    )
    return [
        *context.table(pane, nics, width, top, ["No tap is known."]),
        *context.table(PANE, context.rows(PANE, hops, filtered=False), width, bottom, ["None."]),
    ]


def draw(context: DrawContext, width: int, height: int) -> Block:
    """The NICs that suffer come first, so that the path of one of them shows."""
    frame = context.frame
    found = (row for row in frame.findings if row.is_trouble and row.kind.startswith("net-"))
    victims = {key_of(label) for row in found for label in row.victims}
    first = [nic for nic in frame.vm_nics if nic.key[0] in victims]
    first.sort(key=lambda nic: (nic.name not in frame.cuts, nic.vm))
    nics = context.ordered(NICS_PANE, frame.vm_nics, first=tuple(nic.key for nic in first))
    return _draw(context, NICS_PANE, nics, width, height)


@of_open_vm
def draw_of_vm(context: DrawContext, vm: VmRow, width: int, height: int) -> Block:
    nics = context.rows(OWN_PANE, of_vm(context.frame.vm_nics, vm.key))
    return _draw(context, OWN_PANE, nics, width, height)
