"""The values of options. Each parser raises an error that names what it wanted."""

import argparse
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from vmtop.errors import VmtopError
from vmtop.recording.times import When, parse_duration, parse_when

_SIZE = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(?:([KMGT])|([kgt])|(?i:([kmgt])i?b))")


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low:g} to {high:g}")
        return value

    return parse


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def tsc_offset(text: str) -> int:
    try:
        value = int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        value = 2**64
    if not -(2**63) <= value < 2**64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 64 bits")
    return value


def block_size(text: str) -> int:
    return int(number(1, 16 << 20)(text))


def host(text: str) -> str:
    if not re.fullmatch(r"[^\s-]\S*", text) or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is not a host as ssh takes it")
    return text


def table(text: str) -> str:
    from vmtop.fields.tables import TABLES

    name = text.lower().replace("-", "_")
    if name not in TABLES:
        raise argparse.ArgumentTypeError(f"no table {text!r}; choose from {', '.join(TABLES)}")
    return name


def when(text: str) -> When:
    try:
        return parse_when(text)
    except VmtopError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def time_range(text: str) -> tuple[When | None, When | None]:
    begin, dots, end = text.partition("..")
    if not dots:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range, such as 03:00..03:10 or -10m..")
    return when(begin) if begin.strip() else None, when(end) if end.strip() else None


def endpoint(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\s]+)):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, or [IPV6]:PORT")
    return match[1] or match[2], int(match[3])


def screen_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,4})\s*[xX×]\s*(\d{1,4})\s*", text)
    if not (match and 20 <= int(match[1]) <= 500 and 5 <= int(match[2]) <= 200):
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMNSxROWS from 20x5 to 500x200")
    return int(match[1]), int(match[2])


class Limit(NamedTuple):
    unit: str  # size_bytes, age_s or files
    amount: float


def limits(text: str) -> list[Limit]:
    """A small m is minutes, and a capital M is MiB."""
    found = []
    for word in map(str.strip, text.split(",")):
        if size := _SIZE.fullmatch(word):
            power = "kmgt".index((size[2] or size[3] or size[4]).lower()) + 1
            found.append(Limit("size_bytes", int(float(size[1]) * 1024**power)))
        elif re.fullmatch(r"[0-9]{1,9}", word):
            found.append(Limit("files", int(word)))
        else:
            found.append(Limit("age_s", parse_duration(word) or 0))
        if not found[-1].amount:
            raise argparse.ArgumentTypeError(
                f"{word!r} is not a size or a time, such as 500M or 12h"
            )
    return found
