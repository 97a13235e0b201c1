"""The caveats that accompany "no trouble found": red figures, and unchecked or vanished VMs."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from vmtop.diagnosis.blind_spots import unchecked_vms
from vmtop.fields.field import Level, Table
from vmtop.fields.tables import TABLES
from vmtop.formatting import name_some
from vmtop.model.frame import Frame
from vmtop.model.vms.endings import UNKNOWN

# Every frame derives these anyway, for its charts.
OVERVIEW = ("vms", "disks", "stores", "system", "links", "exits")
_SKIPPED = ("findings", "events", "kernel_log", "paths")  # The paths repeat the links.


def caveats_of(frame: Frame, table_ids: Iterable[str] = ()) -> str:
    """The caveats in one line, which is empty if there are none."""
    names = [vm.name for vm in unchecked_vms(frame)]
    unchecked = f"partly unchecked: {name_some(names)}" if names else ""
    gone = [vm.name for vm in frame.ended_vms if vm.ending == UNKNOWN]
    ended = f"ended for an unknown reason: {name_some(gone)}" if gone else ""
    return "; ".join(filter(None, (ended, explain(red_cells(frame, table_ids)), unchecked)))


def red_cells(frame: Frame, table_ids: Iterable[str] = ()) -> list[str]:
    """The red cells of the overview and of the given tables, each like "db STEAL% 45"."""
    cells = []
    for name in dict.fromkeys((*OVERVIEW, *table_ids)):
        if name in TABLES and name not in _SKIPPED:
            if name not in frame.red_cells:
                frame.red_cells[name] = list(_of_table(frame, TABLES[name]))
            cells += frame.red_cells[name]
    return list(dict.fromkeys(cells))


def explain(cells: list[str], limit: int = 1) -> str:
    """A sentence about the red cells, which is empty if there are none."""
    more = f" and {len(cells) - limit} more" if len(cells) > limit else ""
    return f"red, but no rule sees harm: {', '.join(cells[:limit])}{more}" if cells else ""


def _of_table(frame: Frame, table: Table) -> Iterator[str]:
    for field in table.fields:
        if (judge := field.judge) is None:
            continue
        rows, value_of = getattr(frame, table.id), attrgetter(field.id)
        red = {v for v in set(map(value_of, rows)) - {None} if judge(v) == Level.CRITICAL}
        for row in (row for row in rows if value_of(row) in red) if red else ():
            name = "host" if table.id == "system" else table.fields[0].show(row)
            yield f"{name} {field.title} {field.show(row)}"
