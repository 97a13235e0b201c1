"""Parses and validates a config file. Keys and names ignore letter case, and - equals _."""

import dataclasses
import difflib
import functools
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from vmtop.config.config import Config
from vmtop.config.syntax import explain
from vmtop.config.text import read_text_file
from vmtop.diagnosis.mutes import MUTES, Mute
from vmtop.diagnosis.rules import KINDS
from vmtop.errors import VmtopError
from vmtop.fields.field import Limits, Table
from vmtop.fields.tables import TABLES
from vmtop.quantities import parse_number, parse_seconds
from vmtop.sample.wire.protocol import MAX_INTERVAL_S, MIN_INTERVAL_S
from vmtop.themes.palettes import THEMES, Palette, Theme

KEYS = (
    "themes",
    "theme",
    "interval",
    "qmp",
    "hosts",
    "columns",
    "sort",
    "thresholds",
    "mute",
    "mouse",
)
_ROLES = tuple(field.name for field in dataclasses.fields(Palette))
_KEYS_OF_OPTIONS = {"delay": "interval", "refresh": "interval", "fleet": "hosts"}
_ALL_KINDS = "all"
_MAX_CHOICES_LISTED = 15


def fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold().replace("-", "_")


@dataclasses.dataclass(frozen=True)
class _Value:
    """A TOML value and its key path, from which an error message finds the line number."""

    value: Any
    keys: tuple[str, ...]
    path: Path
    text: str

    def _line(self, word: str) -> int:
        """tomllib keeps no positions, so search the text for each key of the path in turn."""
        code, position = re.sub(r"(?m)(^|\s)#.*", r"\1", self.text), 0
        patterns = [rf"""(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""" for key in self.keys]
        for pattern in (*patterns, re.escape(word)):
            if match := re.compile(pattern).search(code, position):
                position = match.start() + 1
        return code.count("\n", 0, position) + 1

    def refuse(self, why: str, word: str = "") -> NoReturn:
        raise VmtopError(f"{self.path}, line {self._line(word)}: {why}")

    def require(self, condition: bool, what: str) -> None:
        if not condition:
            self.refuse(f"{'.'.join(self.keys)} must be {what}")

    def choose(self, word: str, choices: Iterable[str], what: str) -> str:
        folded = {fold(choice): choice for choice in choices}
        if fold(word) not in folded:
            is_key = self.keys[-1:] == (word,)
            hint = (self._misplaced() if is_key else "") or _hint(word, folded)
            self.refuse(f"{word!r} is no {what}; {hint}", "" if is_key else word)
        return folded[fold(word)]

    def _misplaced(self) -> str:
        """A hint on where this key belongs, if it is valid elsewhere."""
        *outer, key = map(fold, self.keys)
        inner = [fold(each) for each in self.value] if isinstance(self.value, dict) else []
        if outer and key in KEYS:
            section = ".".join(self.keys[:-1])
            return f"it stands under [{section}], and belongs above the first [section]"
        if not outer and key in _KEYS_OF_OPTIONS:
            return f"the key for that is {_KEYS_OF_OPTIONS[key]!r}"
        if not outer and key in TABLES:
            return f"a table goes under [columns] or [sort], or is named as in [thresholds.{key}]"
        if not outer and set(inner) & set(KEYS):
            return "delete this line, because its keys belong above the first [section]"
        if outer in ([], ["themes"]) and key in ("base", *_ROLES):
            return "a colour goes under [themes.NAME]"
        tables = (t.id for t in TABLES.values() if any(field.id == key for field in t.fields))
        if outer == ["thresholds"] and (owners := sorted(tables, key=lambda name: name != "vms")):
            return f"a column goes under its table, as in [thresholds.{owners[0]}]"
        return ""

    def items(
        self, choices: Iterable[str] = (), what: str = "key"
    ) -> Iterator[tuple[str, "_Value"]]:
        if not isinstance(self.value, dict) and (hint := self._misplaced()):
            self.refuse(f"{self.keys[-1]!r} is misplaced; {hint}")
        self.require(isinstance(self.value, dict), f"a table, as in [{'.'.join(self.keys)}]")
        seen = set()
        for key, value in self.value.items():
            inner = dataclasses.replace(self, value=value, keys=(*self.keys, key))
            name = inner.choose(key, choices, what) if choices else key.casefold()
            if name in seen:
                inner.refuse(f"{name} is given twice")
            seen.add(name)
            yield name, inner

    def string(self) -> str:
        self.require(isinstance(self.value, str), "text in quotes")
        return str(self.value)

    def strings(self) -> tuple[str, ...]:
        words = self.value if isinstance(self.value, list) else [self.value]
        self.require(all(isinstance(word, str) and word for word in words), "a list of texts")
        return tuple(words)

    def number(self, value: object, parse: Callable[[str], float | None]) -> float:
        """Parse a number, which may be in quotes. Return NaN if the value is not a number."""
        try:
            found = parse(str(value)) if type(value) in (int, float, str) else None
        except VmtopError as error:
            self.refuse(str(error))
        return math.nan if found is None else found

    def column(self, word: str, table: Table) -> str:
        """Return the id of the column with this name in `dump`, or this title on screen."""
        ids = {name: f.id for f in table.fields for name in (f.former_title, f.title) if name}
        ids |= {field.id: field.id for field in table.fields}
        return ids[self.choose(word, ids, f"column of {table.id}")]


def _hint(word: str, folded: dict[str, str]) -> str:
    if "," in word:
        return 'each item of a list has its own quotes, as in ["a", "b"]'
    few = len(folded) <= _MAX_CHOICES_LISTED
    if nearest := difflib.get_close_matches(fold(word), folded, 1, 0.5 if few else 0):
        return f"the nearest is {folded[nearest[0]]!r}"
    return f"choose from {', '.join(folded.values())}"


def _add_theme(name: str, theme: _Value) -> None:
    given = dict(theme.items(("base", *_ROLES), "colour role"))
    base = given.pop("base", None)
    old = (
        THEMES[base.choose(base.string(), THEMES, "theme")]
        if base
        else THEMES.get(name, THEMES["dark"])
    )
    for colour in given.values():
        colour.require(
            bool(re.fullmatch(r"#[0-9a-fA-F]{6}", colour.string())), 'a colour, as "#6cb6ff"'
        )
    colours = {role: colour.string().lower() for role, colour in given.items()}
    THEMES[name] = Theme(dataclasses.replace(old.rgb, **colours), old.ansi)


def _set_thresholds(table: Table, thresholds: _Value) -> None:
    for _, given in thresholds.items():
        field = table[given.column(given.keys[-1], table)]
        values = given.value if isinstance(given.value, list) else [given.value]
        suffix = "%" if field.id.endswith("_pct") else ""
        parse = functools.partial(parse_number, unit=suffix)
        limits = [given.number(value, parse) for value in values]
        rising = len(limits) in (1, 2) and limits[0] <= limits[-1]
        given.require(rising, "a number, or [warning, critical] in rising order")
        if not field.unit.numeric:
            given.refuse(f"{field.id} is no number, so it can have no threshold")
        table.set_judge(field.id, Limits(*limits))


def _mutes(given: _Value) -> Iterator[Mute]:
    """Each key is a kind of finding, and its value names VMs as --vm does."""
    for kind, vms in given.items((*KINDS, _ALL_KINDS), "kind of finding"):
        patterns = ("*",) if vms.value is True else () if vms.value is False else vms.strings()
        for pattern in map(str.strip, patterns):
            yield Mute(None if kind == _ALL_KINDS else kind, None if pattern == "*" else pattern)


def _interval_s(given: _Value) -> float:
    seconds = given.number(given.value, parse_seconds)
    within = MIN_INTERVAL_S <= seconds <= MAX_INTERVAL_S
    given.require(within, f"a number of seconds from {MIN_INTERVAL_S:g} to {MAX_INTERVAL_S:g}")
    return seconds


def read_config(path: Path) -> Config:
    text, config = read_text_file(path), Config(path)
    try:
        given = dict(_Value(tomllib.loads(text), (), path, text).items(KEYS))
    except tomllib.TOMLDecodeError as error:
        line, why = explain(error, text)
        raise VmtopError(f"{path}, line {line}: {why}") from error
    except (ValueError, RecursionError) as error:
        raise VmtopError(f"{path} has a value that is too long or too deeply nested") from error

    def by_table(key: str) -> Iterator[tuple[Table, _Value]]:
        for name, value in given[key].items(TABLES, "table") if key in given else ():
            yield TABLES[name], value

    for name, theme in given["themes"].items() if "themes" in given else ():
        _add_theme(name, theme)
    if chosen := given.get("theme"):
        if isinstance(chosen.value, dict):
            chosen.refuse(
                'theme takes a name, as in theme = "dark"; colours go under [themes.NAME]'
            )
        config.theme = chosen.choose(chosen.string(), THEMES, "theme")
    config.interval_s = _interval_s(given["interval"]) if "interval" in given else None
    if mouse := given.get("mouse"):
        mouse.require(isinstance(mouse.value, bool), "true or false")
        config.mouse = mouse.value
    sockets = given["qmp"].strings() if "qmp" in given else ()
    config.qmp = tuple(os.path.abspath(path.parent / os.path.expanduser(each)) for each in sockets)
    config.hosts = given["hosts"].strings() if "hosts" in given else ()
    for table, columns in by_table("columns"):
        config.columns[table.id] = tuple(columns.column(word, table) for word in columns.strings())
    config.sort = {table.id: sort.column(sort.string(), table) for table, sort in by_table("sort")}
    for table, thresholds in by_table("thresholds"):
        _set_thresholds(table, thresholds)
    MUTES[:] = _mutes(given["mute"]) if "mute" in given else ()
    return config
