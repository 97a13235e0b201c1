"""The Field and Table types, with highlighting, filtering and sorting of rows."""

import enum
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from vmtop.fields.units import PERCENT, TEXT, Unit

Row = Any


class Level(enum.IntEnum):
    NORMAL = 0
    WARNING = 1
    CRITICAL = 2


@dataclass(frozen=True)
class Limits:
    """The values from which a field is highlighted as a warning and as critical."""

    warning: float
    critical: float = float("inf")

    def __call__(self, value: float) -> Level:
        if value < self.warning:
            return Level.NORMAL
        return Level.CRITICAL if value >= self.critical else Level.WARNING


@dataclass(frozen=True, eq=False)
class Field:
    id: str  # The row's attribute, and the name in JSON and CSV.
    title: str
    unit: Unit
    priority: int  # In a narrow terminal, the columns with the highest numbers are hidden first.
    help: str
    formula: str = ""
    width: int = 5  # The maximum width while other columns need the space.
    judge: Callable[[Any], Level] | None = None  # Gives the highlight level of a value.
    write: Callable[[Row], str] | None = None  # Formats a cell that depends on other fields.
    key_id: str = ""  # For a field that names a VM: the JSON and CSV field with that VM's key.
    former_title: str = ""  # Config files may name it by this too.

    def show(self, row: Row) -> str:
        return self.write(row) if self.write else self.unit.show(getattr(row, self.id))

    def level(self, row: Row) -> Level:
        value = getattr(row, self.id)
        return self.judge(value) if self.judge and value is not None else Level.NORMAL


@dataclass(eq=False)
class Table:
    id: str  # The frame's attribute, and the name in `vmtop dump`.
    title: str
    help: str
    fields: tuple[Field, ...]
    sort: str  # The default sort field. If empty, rows keep the order that the model gave them.
    is_routine: Callable[[Row], bool] | None = None  # Routine rows sort last among equal values.

    @functools.cached_property
    def _by_id(self) -> dict[str, Field]:
        return {field.id: field for field in self.fields}

    @functools.cached_property
    def judged(self) -> list[Field]:
        return [field for field in self.fields if field.judge]

    @functools.cached_property
    def _searched(self) -> list[str]:
        return [f.id for f in self.fields if f.unit is TEXT or f.id in ("pid", "vni", "vlan")]

    @functools.cached_property
    def naming_vms(self) -> list[Field]:
        return [field for field in self.fields if field.key_id]

    def __getitem__(self, field_id: str) -> Field:
        return self._by_id[field_id]

    def set_judge(self, field_id: str, judge: Limits) -> None:
        self.fields = tuple(replace(f, judge=judge) if f.id == field_id else f for f in self.fields)
        for cached in ("_by_id", "judged"):
            vars(self).pop(cached, None)

    def level(self, row: Row) -> Level:
        values = ((field.judge, getattr(row, field.id)) for field in self.judged)
        return max(
            [judge(v) for judge, v in values if judge and v is not None], default=Level.NORMAL
        )

    def matches(self, row: Row, folded_text: str) -> bool:
        """Whether any name or identifying number of the row contains the text."""
        values = (getattr(row, name) for name in self._searched)
        return any(v is not None and folded_text in str(v).casefold() for v in values)

    def sorted(self, rows: Sequence[Row], by: str = "", reverse: bool = False) -> list[Row]:
        """Sort numbers descending and text ascending, unless reversed. Unknown is always last."""
        if not (by or self.sort):
            return list(rows)
        field, first = self[by or self.sort], self.fields[0].id
        rows = _in_order(rows, map(natural, map(attrgetter(first), rows)))
        if self.is_routine:
            rows.sort(key=self.is_routine)
        values, unknown = list(map(value_of := attrgetter(field.id), rows)), []
        if None in values:
            unknown = [row for row in rows if value_of(row) is None]
            rows = [row for row in rows if value_of(row) is not None]
            values = list(map(value_of, rows))
        if not field.unit.numeric:
            return _in_order(rows, map(natural, values), reverse) + unknown
        if field.unit is PERCENT:  # Compare as displayed, so that idle rows do not swap places.
            values = [value and round(value, 1) for value in values]
        return _in_order(rows, values, not reverse) + unknown


def _in_order(rows: Sequence[Row], keys: Iterable[Any], reverse: bool = False) -> list[Row]:
    places = sorted(range(len(rows)), key=list(keys).__getitem__, reverse=reverse)
    return list(map(rows.__getitem__, places))


_DIGITS = re.compile(r"[0-9]+")
_HEX_PAIRS = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2})+")


@functools.lru_cache(maxsize=8192)
def natural(value: object) -> str:
    """A sort key that puts vm-2 before vm-10."""
    text = str(value).casefold()
    return text if _HEX_PAIRS.fullmatch(text) else _DIGITS.sub(lambda m: m[0].zfill(12), text)
