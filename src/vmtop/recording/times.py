"""A moment, as people type it: 03:12, -10m or ISO 8601."""

import re
from datetime import UTC, datetime, time, timedelta, timezone

from msgspec import Struct

from vmtop.errors import VmtopError

EXAMPLES = "03:12, 03:12:44, -10m, +90s or 2027-01-15T03:12:00Z"

_UNITS_S = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS_S |= {
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
    "d": 86400,
    "day": 86400,
    "w": 604800,
    "week": 604800,
}
_PART = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*")
_CLOCK = re.compile(r"(\d{1,2})(:\d\d.*)")
_EPOCH = datetime.fromtimestamp(0, UTC)
_DAY_US = 86400 * 10**6


def parse_duration(text: str) -> float | None:
    """Such as 90s, 1h30m or 7 days, in seconds."""
    text = text.lower()
    if not text.strip() or _PART.sub("", text):
        return None
    total_s = 0.0
    for number, unit in _PART.findall(text):
        if (unit_s := _UNITS_S.get(unit if len(unit) < 3 else unit.removesuffix("s"))) is None:
            return None
        total_s += float(number) * unit_s
    return total_s


class When(Struct, frozen=True):
    text: str
    value: timedelta | time | datetime

    @property
    def shift_s(self) -> float | None:
        return self.value.total_seconds() if isinstance(self.value, timedelta) else None

    @property
    def spread_us(self) -> int:
        """A time that is typed to the second means all of that second, as the screen shows it."""
        if isinstance(self.value, timedelta):
            return 0
        return 999 if self.value.microsecond else 999_999

    def resolve(self, origin_us: int, first_us: int, last_us: int, utc_offset_s: int) -> int:
        """A shift counts from the origin. Of the days on which a time of day falls between first
        and last, the one nearest to the origin is meant."""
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


def _microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def parse_when(text: str) -> When:
    word = re.sub(r"\s*(UTC|GMT)$", "Z", text.strip().upper().replace("−", "-"))
    try:
        if word[:1] in ("-", "+") and (seconds := parse_duration(word[1:])) is not None:
            return When(text, timedelta(seconds=-seconds if word[0] == "-" else seconds))
        if clock := _CLOCK.fullmatch(word):
            return When(text, time.fromisoformat(clock[1].zfill(2) + clock[2]))
        return When(text, datetime.fromisoformat(word))
    except (ValueError, OverflowError) as error:
        raise VmtopError(f'"{text}" is not a time; try {EXAMPLES}') from error
