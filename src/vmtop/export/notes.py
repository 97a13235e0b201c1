"""The notes printed under a verdict, in `check` and in a report."""

from collections.abc import Iterator

from vmtop.diagnosis.caveats import explain, red_cells
from vmtop.fields.tables import TABLES
from vmtop.model.frame import Frame
from vmtop.model.verdict import OK, Verdict

MAX_RED_CELLS = 10


def notes(verdict: Verdict, last: Frame | None) -> Iterator[str]:
    yield from (f"Not known: {doubt}" for doubt in verdict.doubts)
    if last is None:
        return
    if verdict.status == OK and (cells := red_cells(last, TABLES)):
        yield f"At the end, {explain(cells, MAX_RED_CELLS)}"
    for row in last.unchecked:
        vms = f" of {row.vms}" if row.vms else ""
        fix = f"; fix: {row.fix}" if row.fix else ""
        yield f"Not checked: {row.kinds}{vms} ({row.lacks}){fix}"
