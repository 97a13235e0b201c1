"""The results of `vmtop probe`, as text or JSON."""

import json
from collections.abc import Mapping, Sequence
from types import SimpleNamespace

from vmtop.export.dump import aligned
from vmtop.fields.field import Field
from vmtop.fields.units import INTEGER, MICROSECONDS, TEXT
from vmtop.probes.disk import Plan
from vmtop.probes.times import FIGURES

Row = Mapping[str, object]
Histogram = Mapping[int, Sequence[int]]  # Ten counts for each power of ten, in microseconds.


def _table(rows: Sequence[Row], first: str) -> str:
    fields = [Field(first, first.upper(), TEXT, 0, ""), Field("count", "COUNT", INTEGER, 0, "")]
    fields += [Field(name, name.removesuffix("_us"), MICROSECONDS, 0, "") for name in FIGURES]
    return aligned(fields, [SimpleNamespace(**row) for row in rows]) + "\n"


def disk_json(plan: Plan, rows: Sequence[Row]) -> str:
    settings = {"order": plan.order, "append": plan.append, "block_bytes": plan.block_bytes}
    return json.dumps({**settings, "methods": rows}) + "\n"


def disk_text(plan: Plan, rows: Sequence[Row]) -> str:
    how = f"{plan.order}, {'appended' if plan.append else 'overwritten'}"
    return f"The time of a write of {plan.block_bytes:,} bytes, {how}\n{_table(rows, 'method')}"


def net_json(row: Row, histogram: Histogram) -> str:
    decades = [{"unit_us": unit_us, "counts": counts} for unit_us, counts in histogram.items()]
    return json.dumps({**row, "histogram": decades}) + "\n"


def net_text(row: Row, histogram: Histogram) -> str:
    lines: list[tuple[str, Sequence[object]]] = [
        ("", [f"x{digit}" for digit in range(10)]),
        *((MICROSECONDS.show(unit_us), counts) for unit_us, counts in histogram.items()),
    ]
    grid = "".join(f"{unit:>6}{''.join(f'{cell:>7}' for cell in cells)}\n" for unit, cells in lines)
    return f"{_table([row], 'peer')}\n{grid}"
