"""Parses and checks --rotate and --keep. A misread limit deletes history, so nothing is guessed."""

import contextlib
import glob
import os
import re
import time
from argparse import Namespace
from typing import NamedTuple

from vmtop.errors import VmtopError
from vmtop.formatting import format_duration
from vmtop.quantities import parse_duration, parse_size, refuse_grouped

MIN_SIZE_BYTES = 4096
_KINDS = {"size_bytes": "sizes", "age_s": "times", "files": "numbers of files"}
_SMALL_M = re.compile(r"([\d.]+)\s*m")


class Limit(NamedTuple):
    unit: str  # size_bytes, age_s or files
    amount: float


class MinutesOrMegabytes(Limit):
    """Typed as 500m with no size beside it, and read as minutes."""


def _parse_limit(word: str) -> Limit:
    for number in re.findall(r"[\d.]+", word):
        refuse_grouped(number)
    if re.fullmatch(r"[0-9]{1,9}", word):
        limit = Limit("files", int(word))
    elif not _SMALL_M.fullmatch(word) and (size := parse_size(word)) is not None:
        if size < MIN_SIZE_BYTES:
            raise VmtopError(f"{word!r} is {size} bytes, which is too little for a recording")
        limit = Limit("size_bytes", size)
    elif (age_s := parse_duration(word)) is not None:
        limit = Limit("age_s", age_s)
    else:
        raise VmtopError(f"{word!r} is not a size or a time, such as 500M or 12h")
    if not limit.amount:
        raise VmtopError(f"{word!r} would keep nothing; for no limit, leave it out")
    return limit


def _refuse_decimal_comma(text: str, number: str, unit: str) -> None:
    groups = re.findall(r"\d+", number)
    whole, decimal = "".join(groups) + unit, f"{float('.'.join(groups[:2])):g}{unit}"
    meant = (
        whole if len(groups) > 2 else f"{whole} or {decimal}" if len(groups[1]) == 3 else decimal
    )
    raise VmtopError(
        f"{text!r} is ambiguous, because a comma separates limits: write {meant}, "
        "with a point for decimals. A number of files goes last, as in 2G,10"
    )


def parse_limits(text: str) -> list[Limit]:
    """A lowercase m is minutes, and a capital M is MiB."""
    words = [word for word in map(str.strip, text.split(",")) if word] or [text]
    if comma := re.search(r"(\d+(?:\s*,\s*\d+)+)([^,]*)", text):
        _refuse_decimal_comma(text, *comma.groups())
    found = list(map(_parse_limit, words))
    units = [limit.unit for limit in found]
    for unit in _KINDS:
        if units.count(unit) > 1:
            raise VmtopError(
                f"{text!r} has two {_KINDS[unit]}; give one. M is MiB, and m or min is minutes"
            )
    return [
        MinutesOrMegabytes(*limit)
        if _SMALL_M.fullmatch(word) and "size_bytes" not in units
        else limit
        for word, limit in zip(words, found, strict=True)
    ]


def check_history(arguments: Namespace) -> str:
    """Raises if --keep looks mistyped, given the files it would delete. May return a notice."""
    from vmtop.recording.fleets import hosts_in
    from vmtop.recording.rotation import began_ms

    keep, directory = dict(arguments.keep), arguments.record
    sizes, ages_s = [0], [0.0]
    for path in (directory, *hosts_in(directory).values()):
        for name in glob.glob("flight-*", root_dir=path):
            with contextlib.suppress(OSError):
                if (named_ms := began_ms(name)) is not None:
                    sizes.append(os.path.getsize(os.path.join(path, name)))
                    ages_s.append(time.time() - named_ms / 1000)
    if keep.get("size_bytes", max(sizes)) < max(sizes) and not arguments.force:
        raise VmtopError(
            f"--keep is {keep['size_bytes']:,} bytes, which is less than one file in {directory} "
            f"({max(sizes):,} bytes), so the history there would be deleted; if you mean that, "
            "add --force"
        )
    if "size_bytes" in keep or not any(isinstance(k, MinutesOrMegabytes) for k in arguments.keep):
        return ""
    number = f"{keep['age_s'] / 60:g}"
    advice = f"write {number}min for minutes, or {number}M for megabytes"
    if max(ages_s) > 2 * keep["age_s"]:  # This limit was not in use before.
        raise VmtopError(
            f"--keep {number}m is ambiguous, and as minutes it would delete history that goes "
            f"back {format_duration(max(ages_s))} in {directory}: {advice}"
        )
    return f"--keep {number}m is read as minutes; {advice}"
