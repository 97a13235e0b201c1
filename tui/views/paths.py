"""The Paths view: each hop from a VM's NIC to the physical link."""

from textual.app import ComposeResult

from vmtop.fields.net import PATHS, VM_NICS
from vmtop.sample.labels import key_of
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.views.parts import table_of_vm
from vmtop.tui.widgets.table import TablePane

NICS_PANE = Pane("paths-nics", "NICs", "net", VM_NICS, sparks=("rx_bytes_per_s",), sort="vm")
OWN_PANE = Pane("vm-net-nics", "NICs", "net", VM_NICS, without=("vm",), sort="name")
_FIELDS = (
    "name",
    "verdict",
    "why",
    "detail",
    "kind",
    "mtu",
    "drops_per_s",
    "errors_per_s",
    "rx_bytes_per_s",
    "tx_bytes_per_s",
    "rx_packets_per_s",
    "tx_packets_per_s",
    "state",
)
PANE = Pane("paths", "Path", "net", PATHS, fields=_FIELDS, adapts=True)


def _path(nics: Pane) -> TablePane:
    def listing(context: DrawContext) -> Listing:
        nic = context.selected(nics)
        hops = [row for row in context.frame.paths if nic and row.key[:2] == nic.key]
        return Listing(context.rows(PANE, hops, filtered=False), ["None."])

    return TablePane(PANE, listing, least_rows=6)


def _nics(context: DrawContext) -> Listing:
    """The NICs that suffer come first, so that the path of one of them shows."""
    frame = context.frame
    found = (row for row in frame.findings if row.is_trouble and row.kind.startswith("net-"))
    victims = {key_of(label) for row in found for label in row.victims}
    first = [nic for nic in frame.vm_nics if nic.key[0] in victims]
    first.sort(key=lambda nic: (nic.name not in frame.cuts, nic.vm))
    nics = context.ordered(NICS_PANE, frame.vm_nics, first=tuple(nic.key for nic in first))
    return Listing(nics, ["No tap is known."])


def compose() -> ComposeResult:
    yield TablePane(NICS_PANE, _nics, "fit")
    yield _path(NICS_PANE)


def compose_of_vm() -> ComposeResult:
    yield table_of_vm(OWN_PANE, "No tap is known.", "fit")
    yield _path(OWN_PANE)
