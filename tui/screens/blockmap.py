"""The block map view: the offsets of a device's requests, and their senders."""

from vmtop.fields.disks import DISKS
from vmtop.fields.latency import DISK_USERS
from vmtop.fields.text import printable
from vmtop.model.storage.disks import DiskRow
from vmtop.tui.screens.draw_context import DrawContext
from vmtop.tui.screens.latency import why_untraced
from vmtop.tui.widgets import grids
from vmtop.tui.widgets.box import box
from vmtop.tui.widgets.lines import Block, Line, beside, paragraph, split
from vmtop.tui.widgets.table import CHROME, Pane

PANE = Pane(
    "blockmap",
    "Disks",
    "disk",
    DISKS,
    fields=(
        *("name", "sequential_pct", "reads_per_s", "writes_per_s"),
        *("read_size_bytes", "write_size_bytes", "util_pct"),
    ),
)
USERS_PANE = Pane("disk-users", "Sent by", "disk", DISK_USERS, without=("device",))
_SIZES = ((8, "4K"), (128, "64K"), (2048, "1M"))


def draw(context: DrawContext, width: int, height: int) -> Block:
    rows = context.rows(PANE, [disk for disk in context.frame.disks if disk.sampled is not None])
    disk, empty = (
        context.pinned(PANE, rows),
        why_untraced(context, "No request has been traced yet."),
    )
    top = min(max(CHROME + len(rows), height // 4, CHROME + 2), max(height // 3, CHROME + 1))
    if disk is None or height - top < 6 or width < 40:
        return context.table(PANE, rows, width, height, empty)
    left, right = split(width, 2)
    users = context.rows(
        USERS_PANE, [row for row in context.frame.disk_users if row.device == disk.name]
    )
    return [
        *beside(
            context.table(PANE, rows, left, top, empty),
            context.table(USERS_PANE, users, right, top, ["Nobody, in this interval."]),
        ),
        *beside(
            _map(context, disk, False, left, height - top),
            _map(context, disk, True, right, height - top),
        ),
    ]


def _map(context: DrawContext, disk: DiskRow, writes: bool, width: int, height: int) -> Block:
    what, role = ("writes", "memory") if writes else ("reads", "disk")
    points = context.history.points[-(width - 2 - grids.AXIS) :]
    spots = [point.spots.get(disk.name, ()) for point in points]
    legend: Line = [(" " * grids.AXIS, "")]
    for sectors, size in _SIZES:
        legend += [grids.size_cell(sectors, role), (f" {size}  ", "dim")]
    body = [*grids.block_map(spots, writes, width - 2, height - 3, role), legend]
    if not any(spot & 1 == writes for column in spots for spot in column):
        body = paragraph(f"No {what} were seen.", width - 2)
    title = [(printable(disk.name), f"{role} bold"), (f" {what}", "")]
    return box(body, width, height, title, f"last {context.length_of(points)}")
