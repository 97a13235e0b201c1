"""The block map view: the offsets of a device's requests, and their senders."""

from textual.app import ComposeResult

from vmtop.fields.disks import DISKS
from vmtop.fields.latency import DISK_USERS
from vmtop.fields.text import printable
from vmtop.model.storage.disks import DiskRow
from vmtop.tui.drawing import grids
from vmtop.tui.drawing.box import box
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.lines import Block, Line, beside, paragraph, split
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.drawing.time_axis import TimeAxis
from vmtop.tui.views.latency import why_untraced
from vmtop.tui.widgets.picture import Picture
from vmtop.tui.widgets.table import TablePane
from vmtop.tui.widgets.view import Beside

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


def compose() -> ComposeResult:
    users = TablePane(USERS_PANE, _users, "from-60")
    yield Beside(TablePane(PANE, _disks), users, id="blockmap-tables", classes="fit")
    yield Picture(_maps, lambda context, _: None if context.pinned(PANE) else 0, "maps")


def _disks(context: DrawContext) -> Listing:
    rows = context.rows(PANE, [disk for disk in context.frame.disks if disk.sampled is not None])
    return Listing(rows, why_untraced(context, "No request has been traced yet."))


def _users(context: DrawContext) -> Listing:
    disk = context.pinned(PANE)
    rows = [row for row in context.frame.disk_users if disk and row.device == disk.name]
    return Listing(context.rows(USERS_PANE, rows), ["Nobody, in this interval."])


def _maps(context: DrawContext, width: int, height: int) -> Block:
    if (disk := context.selected(PANE)) is None or width < 40 or height < 4:
        return []
    sized = zip((False, True), split(width, 2), strict=True)
    return beside(*(_map(context, disk, writes, part, height) for writes, part in sized))


def _map(context: DrawContext, disk: DiskRow, writes: bool, width: int, height: int) -> Block:
    what, role = ("writes", "memory") if writes else ("reads", "disk")
    axis = TimeAxis(context.history.points, width - 2 - grids.AXIS)
    spots = axis.stretched([point.spots.get(disk.name, ()) for point in axis.points])
    legend: Line = [(" " * grids.AXIS, "")]
    for sectors, size in _SIZES:
        legend += [grids.size_cell(sectors, role), (f" {size}  ", "dim")]
    body = [*grids.block_map(spots, writes, width - 2, height - 3, role), legend]
    if not any(spot & 1 == writes for column in spots for spot in column):
        body = paragraph(f"No {what} were seen.", width - 2)
    title = [(printable(disk.name), f"{role} bold"), (f" {what}", "")]
    return box(
        body, width, height, title, foot=axis.draw(context.frame, context.timed_marks, grids.AXIS)
    )
