"""Parsers for the values of options. Each error says what was expected."""

import argparse
import functools
import re
from collections.abc import Callable
from typing import TypeVar

from vmtop.cli.limits import parse_limits
from vmtop.errors import VmtopError
from vmtop.quantities import parse_number, parse_seconds, parse_size, refuse_grouped
from vmtop.recording.times import When, parse_when

T = TypeVar("T")

MAX_BLOCK_BYTES = 16 << 20
MAX_JOBS = 64


def _argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Converts VmtopError to ArgumentTypeError, the only error whose message argparse prints."""

    @functools.wraps(parse)
    def checked(text: str) -> T:
        try:
            return parse(text)
        except VmtopError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return checked


when, limits = _argument(parse_when), _argument(parse_limits)


def _within(value: float | None, text: str, low: float, high: float, unit: str = "") -> float:
    if value is None or not low <= value <= high:
        raise VmtopError(f"{text!r} is not a number from {low:g} to {high:g}{unit}")
    return value


def number(low: float, high: float, unit: str = "") -> Callable[[str], float]:
    return _argument(lambda text: _within(parse_number(text, unit), text, low, high))


def seconds(low: float, high: float) -> Callable[[str], float]:
    unit = " seconds, or a time within that, such as 500ms, 2s or 1m"
    return _argument(lambda text: _within(parse_seconds(text), text, low, high, unit))


@_argument
def count(text: str) -> int:
    refuse_grouped(text.strip())
    if not re.fullmatch(r"\s*\+?[0-9]{1,18}\s*", text) or int(text) < 1:
        raise VmtopError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


@_argument
def jobs(text: str) -> int:
    if (number := count(text)) > MAX_JOBS:
        raise VmtopError(f"{number} is more than the limit of {MAX_JOBS} processes")
    return number


def tsc_offset(text: str) -> int:
    try:
        value = int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        value = 2**64
    if not -(2**63) <= value < 2**64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 64 bits")
    return value


@_argument
def block_size(text: str) -> int:
    refuse_grouped(text.strip())
    size = parse_size(text) or parse_number(text)
    if size is None or not 1 <= size <= MAX_BLOCK_BYTES or size % 1:
        raise VmtopError(f"{text!r} is not a number of bytes from 1 to 16M, such as 512 or 8K")
    return int(size)


@_argument
def host(text: str) -> str:
    from vmtop.playback.launchers import parse_host

    return parse_host(text)


def table(text: str) -> str:
    from vmtop.fields.tables import TABLES

    name = text.lower().replace("-", "_")
    if name not in TABLES:
        raise argparse.ArgumentTypeError(f"no table {text!r}; choose from {', '.join(TABLES)}")
    return name


def time_range(text: str) -> tuple[When | None, When | None]:
    begin, dots, end = text.partition("..")
    if not dots:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range, such as 03:00..03:10 or -10m..")
    return when(begin) if begin.strip() else None, when(end) if end.strip() else None


def endpoint(text: str) -> tuple[str, int]:
    word = re.sub(r"(?i)^http://|/(metrics)?$", "", text.strip())
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\s/]+)):([0-9]{1,9})", word)
    if match and int(match[3]) <= 65535:
        return match[1] or match[2], int(match[3])
    if match:
        why = "ports go up to 65535"
    elif port := re.fullmatch(r":?([0-9]{1,5})", word):
        why = (
            f"it has no address. 127.0.0.1:{port[1]} is this host only, "
            f"and 0.0.0.0:{port[1]} listens on every address"
        )
    elif word.count(":") > 1 and not word.startswith("[") and "/" not in word:
        why = "an IPv6 address goes in brackets, as in [::1]:9879"
    else:
        why = "write it as in 127.0.0.1:9879"
    raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, or [IPV6]:PORT: {why}")


def screen_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,4})\s*[xX×]\s*(\d{1,4})\s*", text)
    if not (match and 20 <= int(match[1]) <= 500 and 5 <= int(match[2]) <= 200):
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMNSxROWS from 20x5 to 500x200")
    return int(match[1]), int(match[2])
