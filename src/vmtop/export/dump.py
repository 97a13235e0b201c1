"""`vmtop dump`: one block of text, line of JSON or run of CSV rows for each frame."""

import csv
import io
import json
from collections.abc import Callable, Sequence

from rich.cells import cell_len

from vmtop.export.csv_columns import columns_of
from vmtop.fields.field import Field, Table
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.sample.labels import key_of, name_of

TEXT_PRIORITY = 7  # When no table is named, text leaves out the less important columns.

Writer = Callable[[Frame], str]


def _rounded(value: object) -> object:
    """Rounds floats. No source is accurate to more than six digits."""
    if type(value) is not float:
        return value
    return round(value, 3) if value >= 100 else float(f"{value:.6g}")


def _frame_fields(frame: Frame) -> dict[str, object]:
    return {
        "time": frame.time.isoformat(timespec="milliseconds"),
        "interval_s": _rounded(frame.interval_s),
        "host": frame.sample.host,
    }


def _records(frame: Frame, table: Table) -> list[dict[str, object]]:
    return records(table, table.sorted(getattr(frame, table.id)))


def records(table: Table, rows: Sequence[object]) -> list[dict[str, object]]:
    """Rows as dicts. A VM's label is split into its plain name and a separate key field."""
    found = [{field.id: _rounded(getattr(row, field.id)) for field in table.fields} for row in rows]
    for field in table.naming_vms:
        for record, row in zip(found, rows, strict=True):
            label = getattr(row, field.id)
            record[field.id], record[field.key_id] = label and name_of(label), key_of(label)
    return found


def json_writer(tables: Sequence[Table]) -> Writer:
    def write(frame: Frame) -> str:
        record = _frame_fields(frame) | {table.id: _records(frame, table) for table in tables}
        return json.dumps(record, separators=(",", ":")) + "\n"

    return write


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a name such as =cmd|... as a formula.
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)


def csv_writer(tables: Sequence[Table]) -> Writer:
    """Several tables share one header, with a `table` column to tell their rows apart."""
    names = ["time", "interval_s", "host", *(["table"] if len(tables) > 1 else [])]
    names += columns_of(tables)
    text = io.StringIO()
    rows = csv.DictWriter(text, names, extrasaction="ignore", lineterminator="\n")
    rows.writeheader()

    def write(frame: Frame) -> str:
        for table in tables:
            stamp = _frame_fields(frame) | {"table": table.id}
            for record in _records(frame, table):
                rows.writerow({name: _csv_cell(v) for name, v in (stamp | record).items()})
        written = text.getvalue()
        text.seek(0)
        text.truncate()
        return written

    return write


def text_writer(tables: Sequence[Table], every_column: bool) -> Writer:
    def write(frame: Frame) -> str:
        stamp = f"{frame.time:%Y-%m-%d %H:%M:%S} {frame.sample.zone}"
        blocks = [printable(f"{frame.sample.host}  {stamp}")]
        for table in tables:
            rows = table.sorted(getattr(frame, table.id))
            fields = [f for f in table.fields if every_column or f.priority <= TEXT_PRIORITY]
            if rows:
                blocks.append(f"{table.title}\n{aligned(fields, rows)}")
            elif every_column:
                blocks.append(f"{table.title}: none")
        return "\n\n".join(blocks) + "\n\n"

    return write


def aligned(fields: Sequence[Field], rows: Sequence[object]) -> str:
    columns = []
    for field in fields:
        cells = [field.title, *map(field.show, rows)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        pairs = zip(gaps, cells, strict=True)
        columns.append([gap + cell if field.unit.numeric else cell + gap for gap, cell in pairs])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
