"""Parses a tracepoint's format file: the offsets of its fields, and the names of their values."""

import re
from collections.abc import Sequence

from vmtop.collectors.system.hostfs import read_text

_FIELD = re.compile(r"field:[^;]*?(\w+);\s*offset:(\d+);\s*size:([1248]);\s*signed:(\d)")
_NAMED = re.compile(r'\{ ?([-+ ()0-9a-fA-FxULX]+), ((?:"[^"]*" ?)+)\}')


def read_format(tracefs: str, event: str) -> str:
    """Empty if the kernel lacks the event."""
    return read_text(f"{tracefs}/events/{event}/format") or ""


def field_names(text: str) -> set[str]:
    return {name for name, *_ in _FIELD.findall(text)}


def as_struct(event: str, text: str, needed: Sequence[str]) -> str:
    """The event as a C struct. Needed fields that the kernel lacks are added, so it compiles."""
    members, end = [], 0
    for name, offset, size, signed in _FIELD.findall(text):
        if name in needed:
            members += [f"char before_{name}[{int(offset) - end}];"]
            members += [f"{'s' if signed == '1' else 'u'}{int(size) * 8} {name};"]
            end = int(offset) + int(size)
    members += [f"u64 {name};" for name in needed if name not in field_names(text)]
    return f"struct {event.partition('/')[2]} {{ {' '.join(members)} }};\n"


def value_names(text: str) -> list[dict[int, str]]:
    """One table for each __print_symbolic. A value may be written as a sum."""
    tables = []
    for part in text.split("__print_symbolic(")[1:]:
        table = {}
        for value, words in _NAMED.findall(part.partition("})")[0] + "}"):
            terms = re.findall(r"-?(?:0x[0-9a-fA-F]+|\d+)", value)
            number = sum(int(term, 16 if "x" in term else 10) for term in terms)
            table[number & 0xFFFFFFFF] = "".join(re.findall(r'"([^"]*)"', words))
        tables.append(table)
    return tables
