"""The Waterfall view: the time that a VM disk's requests spend in each layer."""

from textual.app import ComposeResult

from vmtop.fields.latency import LAYERS
from vmtop.fields.text import printable
from vmtop.fields.units import MICROSECONDS
from vmtop.fields.vms import VM_DISKS
from vmtop.model.storage import layers
from vmtop.model.storage.drives import DriveRow
from vmtop.model.storage.layers import LayerRow
from vmtop.sample import layers as probe
from vmtop.sample.core import STARTING, UNUSED
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.fact_list import fact_list
from vmtop.tui.drawing.lines import Block, Line, fit, paragraph
from vmtop.tui.drawing.table import Pane
from vmtop.tui.views.parts import table_of
from vmtop.tui.views.stores import path_of
from vmtop.tui.widgets.picture import Picture

PANE = Pane("waterfall", "VM disks", "disk", VM_DISKS, sparks=("await_ms",), sort="await_ms")
HEIGHT = 10
_LAYERS = {
    layers.SWITCH: ("guest/host switch", "kvm"),
    layers.WAKE: ("waking QEMU", "cpu"),
    layers.QEMU: ("QEMU", "net"),
    layers.QUEUE: ("host queue", "memory"),
    layers.STORE: ("network store", "disk"),
    layers.DEVICE: ("device", "disk"),
    layers.UNATTRIBUTED: ("unattributed", "dim"),
}
_INNER = (layers.QEMU, layers.STORE)
_LEFT, _SOURCE = 34, 16


def compose() -> ComposeResult:
    yield table_of(PANE, "qmp", "No VM has a disk that QMP or libvirt tells of.", "fit")
    yield Picture(_waterfalls, lambda context, _: None if context.pinned(PANE) else 0, "waterfalls")


def _waterfalls(context: DrawContext, width: int, height: int) -> Block:
    """That of the selected disk, and on a tall screen those of the next disks."""
    rows = context.listed(PANE)[context.state.panes[PANE.id].index :][: max(height // HEIGHT, 1)]
    return [line for row in rows for line in waterfall(context, row, width, min(HEIGHT, height))]


def waterfall(context: DrawContext, drive: DriveRow, width: int, height: int) -> Block:
    rows = [row for row in context.frame.layers if row.key[:2] == drive.key]
    title = [(printable(f"{drive.vm} {drive.name}"), "disk bold")]
    if rows:
        title += [
            (f" {MICROSECONDS.show(sum(row.mean_us for row in rows))}", "bold"),
            (" a request", "dim"),
        ]
    lines, before_pct = [], 0.0
    for row in rows:
        lines.append(_layer(row, before_pct, width - 2))
        before_pct += row.share_pct
    if not rows:
        known = drive.ios_per_s is not None
        lines = paragraph(
            "No request in this interval." if known else "QEMU's figures are unknown.", width - 2
        )
    if len(lines) < height - 2 and (path := path_of(context, drive.key)):
        lines += fact_list([(f"{'lies on':<15}", path)], width - 2)
    if len(lines) < height - 2 and [row.layer for row in rows if row.layer in _INNER] == [
        layers.STORE
    ]:
        lines.append([(" QEMU itself reaches this store, so the time includes QEMU's own.", "dim")])
    spare = height - 2 - len(lines)
    lines += [[]] * (spare - 1) + [_probe_status(context, drive.key[0])] * (spare > 0)
    return box(lines, width, height, title)


def _layer(row: LayerRow, before_pct: float, width: int) -> Line:
    name, role = _LAYERS.get(row.layer, (row.layer, ""))
    time, share = LAYERS["mean_us"].show(row), LAYERS["share_pct"].show(row)
    weight = "bold" if row.share_pct >= 50 else ""
    line = [(f" {name:<17}", f"{role} {weight}"), (f"{time:>7}{share:>7}% ", weight)]
    room = width - _LEFT - (_SOURCE if width >= 70 else 1)
    if room < 4:
        return line
    start = min(round(room * before_pct / 100), room - 1)
    size = min(round(room * (before_pct + row.share_pct) / 100), room) - start
    bar = [("·" * start, "faint"), ("▆" * size or "▏", role)]
    return [*line, *fit(bar, room), (f" {row.source or ''}", "dim")]


def _probe_status(context: DrawContext, key: str) -> Line:
    reading = context.frame.sample.reading(probe.LAYERS)
    if reading.data and reading.data.vm == key:
        return [
            (" ● ", "ok"),
            (printable(f"The finer layers are {reading.detail}. l stops."), "dim"),
        ]
    if reading.data or reading.status == UNUSED or not reading.detail:
        return [
            (" l", "accent bold"),
            (" also times the guest/host switch and waking QEMU.", "dim"),
        ]
    text = f" The finer layers: {reading.detail}{reading.fix and f'; try {reading.fix}'}"
    return [(printable(text), "dim" if reading.status == STARTING else "warning")]
