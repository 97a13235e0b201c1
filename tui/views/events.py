"""The Events view: every mark on the timeline, newest first."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.app import ComposeResult

from vmtop.fields.events import EVENTS
from vmtop.fields.field import Field, Table
from vmtop.fields.units import TEXT
from vmtop.model.frame import Frame
from vmtop.recording.index import TimedMark
from vmtop.tui.drawing.context import DrawContext
from vmtop.tui.drawing.table import Listing, Pane
from vmtop.tui.widgets.table import TablePane

_TIME = Field("time", "TIME", TEXT, 0, "When it was seen, in the host's zone.", width=14)
_FIELDS = (field for field in EVENTS.fields if field.id != "age_s")
LOG = Table(EVENTS.id, EVENTS.title, EVENTS.help, (_TIME, *_FIELDS), sort="")
PANE = Pane("events", "Events", "accent", LOG, without=("severity",))


class LogRow(NamedTuple):
    key: TimedMark
    time: str
    kind: str
    severity: str
    vm: str | None
    text: str


def _rows(timed_marks: Sequence[TimedMark], frame: Frame) -> list[LogRow]:
    times = [frame.local_time(timed.time_us) for timed in timed_marks]
    shape = "%H:%M:%S" if len({time.date() for time in times}) == 1 else "%m-%d %H:%M:%S"
    return [
        LogRow(
            timed,
            f"{time:{shape}}",
            timed.mark.kind,
            timed.mark.severity,
            timed.mark.vm,
            timed.mark.text,
        )
        for timed, time in zip(reversed(timed_marks), reversed(times), strict=True)
    ]


def _listing(context: DrawContext) -> Listing:
    rows = context.rows(PANE, _rows(context.timed_marks, context.frame))
    empty = ["Nothing has happened yet. VMs, disks and links that change appear here, as do notes."]
    return Listing(rows, empty, "Enter goes there" if rows else "")


def compose() -> ComposeResult:
    yield TablePane(PANE, _listing)
