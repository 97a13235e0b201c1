"""Parses a time as users type it: 03:12, -10m, ISO 8601 or seconds since 1970."""

import re
from datetime import UTC, datetime, time, timedelta, timezone

from msgspec import Struct

from vmtop.errors import VmtopError
from vmtop.quantities import parse_duration

EXAMPLES = "03:12, 03:12:44, -10m, +90s, 2027-01-15T03:12:00Z or @1800000000"

_CLOCK = re.compile(r"(\d{1,2})(:\d\d.*)")
_DATE = re.compile(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T_\s]+(\d\d?)(?=:))?")
_NUMBER = re.compile(r"(@?)\s*(\d{1,19})(?:[.,](\d{1,9}))?")
_PER_SECOND = {13: 10**3, 16: 10**6, 19: 10**9}  # By the number of digits, from 2001 to 2286.
_EPOCH = datetime.fromtimestamp(0, UTC)
_DAY_US = 86400 * 10**6


class When(Struct, frozen=True):
    text: str
    value: timedelta | time | datetime

    @property
    def shift_s(self) -> float | None:
        return self.value.total_seconds() if isinstance(self.value, timedelta) else None

    @property
    def spread_us(self) -> int:
        """The span that the time covers: typed to the second, as on screen, the whole second."""
        if isinstance(self.value, timedelta):
            return 0
        return 999 if self.value.microsecond else 999_999

    def resolve(self, origin_us: int, first_us: int, last_us: int, utc_offset_s: int) -> int:
        """Convert to µs since the epoch. A relative time counts from the origin. A time of day
        resolves to its occurrence between first and last that is nearest to the origin."""
        value, zone = self.value, timezone(timedelta(seconds=utc_offset_s))
        if isinstance(value, timedelta):
            return origin_us + value // timedelta(microseconds=1)
        if isinstance(value, datetime):
            return _microseconds(value if value.tzinfo else value.replace(tzinfo=zone))
        day = datetime.fromtimestamp(origin_us / 1e6, value.tzinfo or zone)
        same_day_us = _microseconds(datetime.combine(day.date(), value, day.tzinfo))
        return min(
            (same_day_us + days * _DAY_US for days in (-1, 0, 1)),
            key=lambda us: (max(first_us - 60 * 10**6 - us, us - last_us, 0), abs(us - origin_us)),
        )


def _microseconds(value: datetime) -> int:
    return (value - _EPOCH) // timedelta(microseconds=1)


def _parse_epoch(word: str) -> datetime | None:
    """Seconds, milliseconds, microseconds or nanoseconds. Eight digits are a date."""
    match = _NUMBER.fullmatch(word)
    if not match or not (match[1] or len(match[2]) in (9, 10, *_PER_SECOND)):
        return None
    nanos = int(match[2] + (match[3] or "").ljust(9, "0")) // _PER_SECOND.get(len(match[2]), 1)
    return _EPOCH + timedelta(microseconds=nanos // 1000)


def _parse_shift(word: str) -> timedelta | None:
    word = re.sub(r"^(.*\S)\s+AGO$", r"-\1", word)
    if word[:1] not in ("-", "+") or word.endswith("MS"):
        return None
    seconds = parse_duration(word[1:])
    return None if seconds is None else timedelta(seconds=-seconds if word[0] == "-" else seconds)


def _parse_iso(word: str) -> time | datetime:
    word = re.sub(r"\s*(?:UTC|GMT|Z)$|\s+(?=[-+]\d)", lambda m: "Z" * bool(m[0].strip()), word)
    if clock := _CLOCK.fullmatch(word):
        return time.fromisoformat(clock[1].zfill(2) + clock[2])
    word = re.sub(r"^(\d{8})(\d{4}|\d{6})(?=Z?$)", r"\1T\2", word)
    word = _DATE.sub(
        lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}" + (f"T{m[4]:0>2}" if m[4] else ""), word
    )
    return datetime.fromisoformat(word)


def _hint(word: str) -> str:
    if re.match(r"\d\d?[./-]\d\d?[./-]\d\d", word):
        return " The order of its day and month is ambiguous: put the year first."
    if re.search(r"\d\s*[AP]M$", word):
        return " Use the 24-hour clock."
    if re.search(r":\d\d\s*[A-Z]{3,5}$", word) and not word.endswith(("UTC", "GMT")):
        return " A zone's name is ambiguous: leave it out for the host's zone, or write +01:00."
    if parse_duration(word) is not None:
        return " A length of time needs a sign: - for back, or + for ahead."
    return ""


def parse_when(text: str) -> When:
    word = text.strip().upper().replace("−", "-").replace("–", "-")
    try:
        shift = _parse_shift(word)
        return When(text, (_parse_epoch(word) or _parse_iso(word)) if shift is None else shift)
    except (ValueError, OverflowError) as error:
        raise VmtopError(f'"{text}" is not a time; try {EXAMPLES}.{_hint(word)}') from error
