"""Parses numbers, durations and sizes as users type them.

A parser returns None for text that is not of its kind, and raises for ambiguous text.
"""

import re

from vmtop.errors import VmtopError

_NUMBER = r"(\d{1,18}(?:[.,]\d{1,18})?|\.\d{1,18})"
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DURATION_PART = re.compile(rf"\s*{_NUMBER}\s*([a-z]+)\s*")
_SIZE = re.compile(rf"\s*{_NUMBER}\s*([a-z]+)\s*")

_UNITS_S = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for name in names.split()
}
_UNITS_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    name: 1024**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), 1)
    for name in (
        *(prefix[0] + ending for ending in ("", "b", "i", "ib")),
        *(prefix + ending for ending in ("byte", "bytes")),
    )
}


def refuse_grouped(number: str) -> None:
    """1,500 and 1.500 are each a decimal in one locale and a whole number in another."""
    if _GROUPED.fullmatch(number):
        decimal, whole = f"{float(number.replace(',', '.')):g}", re.sub(r"[.,]", "", number)
        decimal += "0" * bool(_GROUPED.fullmatch(decimal))
        raise VmtopError(f"{number} may mean {decimal} or {whole}: write one of those")


def parse_number(text: str, unit: str = "") -> float | None:
    """Accepts a decimal point or a decimal comma, and an optional `unit` suffix such as %."""
    text = text.strip().lower().removesuffix(unit).strip()
    if "," in text:
        refuse_grouped(text)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def parse_duration(text: str) -> float | None:
    """Convert text such as 90s, 500ms, 1h30m or 7 days to seconds."""
    text = text.lower()
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(u not in _UNITS_S for _, u in parts):
        return None
    return sum((parse_number(number) or 0) * _UNITS_S[unit] for number, unit in parts)


def parse_seconds(text: str) -> float | None:
    """A duration, or a number of seconds."""
    seconds = parse_duration(text)
    return parse_number(text) if seconds is None else seconds


def parse_size(text: str) -> int | None:
    """Convert text such as 500M, 1.5GB or 2 GiB to bytes. Every unit is a power of 1024."""
    match = _SIZE.fullmatch(text.lower())
    if not match or match[2] not in _UNITS_BYTES:
        return None
    refuse_grouped(match[1])
    return int((parse_number(match[1]) or 0) * _UNITS_BYTES[match[2]])
