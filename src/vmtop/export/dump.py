"""`vmtop dump`: one block of text, line of JSON or run of CSV rows for each frame."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, TypeVar

from rich.cells import cell_len

from vmtop.export.csv_columns import columns_of
from vmtop.fields.field import Field, Table
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.sample.labels import key_of, name_of

TEXT_PRIORITY = 7  # When no table is named, text leaves out the less important columns.

T = TypeVar("T")
Writer = Callable[[Frame], str]

_JSON = json.JSONEncoder(separators=(",", ":")).encode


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


def _values(fields: Sequence[Field], rows: Sequence[object]) -> dict[str, Sequence[Any]]:
    names = [field.id for field in fields]
    if not rows:
        return dict.fromkeys(names, ())
    # With the first name twice, attrgetter gives a tuple even for one field.
    columns = zip(*map(attrgetter(*names, names[0]), rows), strict=True)
    return dict(zip(names, columns, strict=False))


def _columns(table: Table, rows: Sequence[object]) -> dict[str, Sequence[Any]]:
    """The values by field. A VM's label is split into its plain name and a separate key field."""
    columns = _values(table.fields, rows)
    for field in table.naming_vms:
        labels = columns[field.id]
        columns[field.id] = [label and name_of(label) for label in labels]
        columns[field.key_id] = list(map(key_of, labels))
    return columns


def records(table: Table, rows: Sequence[object]) -> list[dict[str, object]]:
    columns = _columns(table, rows)
    cells = zip(*columns.values(), strict=True)
    return [dict(zip(columns, map(_rounded, each), strict=True)) for each in cells]


def _texts(values: Sequence[T], write: Callable[[T], str]) -> dict[T, str]:
    """Most columns have few distinct values, such as the zeros of idle VMs."""
    return {value: write(value) for value in set(values)}


def _written(values: Sequence[T], texts: Mapping[T, str]) -> Iterable[str]:
    if len(texts) == 1:
        return repeat(texts[values[0]], len(values))
    return map(texts.__getitem__, values)


def _json_cell(value: object) -> str:
    """For a number, `repr` gives the same as the encoder in a fraction of the time."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(_rounded(value))
    return "null" if value is None else _JSON(value)


def _json_rows(frame: Frame, table: Table) -> str:
    if not (rows := table.sorted(getattr(frame, table.id))):
        return ""
    members = (
        _written(values, {value: f'"{name}":{_json_cell(value)}' for value in set(values)})
        for name, values in _columns(table, rows).items()
    )
    return "{" + "},{".join(map(",".join, zip(*members, strict=True))) + "}"


def json_writer(tables: Sequence[Table]) -> Writer:
    def write(frame: Frame) -> str:
        parts = [f'"{name}":{_json_cell(value)}' for name, value in _frame_fields(frame).items()]
        parts += (f'"{table.id}":[{_json_rows(frame, table)}]' for table in tables)
        return "{" + ",".join(parts) + "}\n"

    return write


def _csv_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return "" if value is None else str(_rounded(value))
    # A spreadsheet would run a name such as =cmd|... as a formula.
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)


def _csv_names(tables: Sequence[Table]) -> list[str]:
    """Several tables share one header, with a `table` column to tell their rows apart."""
    return ["time", "interval_s", "host", *["table"] * (len(tables) > 1), *columns_of(tables)]


def csv_header(tables: Sequence[Table]) -> str:
    return ",".join(_csv_names(tables)) + "\n"


def csv_writer(tables: Sequence[Table]) -> Writer:
    names = _csv_names(tables)

    def write(frame: Frame) -> str:
        text = io.StringIO()
        for table in tables:
            if rows := table.sorted(getattr(frame, table.id)):
                stamp = _frame_fields(frame) | {"table": table.id}
                found: dict[str, Iterable[str]] = {
                    name: repeat(_csv_cell(value)) for name, value in stamp.items()
                }
                for name, values in _columns(table, rows).items():
                    found[name] = _written(values, _texts(values, _csv_cell))
                cells = zip(*(found.get(name, repeat("")) for name in names), strict=False)
                csv.writer(text, lineterminator="\n").writerows(cells)
        return text.getvalue()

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


def _aligned_column(field: Field, values: Sequence[Any], rows: Sequence[object]) -> Iterable[str]:
    values = list(map(field.write, rows)) if field.write else values
    texts = _texts(values, str if field.write else field.unit.show)
    cells = [field.title, *texts.values()]
    pad = str.rjust if field.unit.numeric else str.ljust
    if "".join(cells).isascii():
        title, *cells = map(pad, cells, repeat(max(map(len, cells))))
    else:
        width = max(map(cell_len, cells))
        title, *cells = (pad(cell, width + len(cell) - cell_len(cell)) for cell in cells)
    return chain([title], _written(values, dict(zip(texts, cells, strict=True))))


def aligned(fields: Sequence[Field], rows: Sequence[object]) -> str:
    values = _values(fields, rows)
    columns = [_aligned_column(field, values[field.id], rows) for field in fields]
    return "\n".join(map(str.rstrip, map("  ".join, zip(*columns, strict=True))))
