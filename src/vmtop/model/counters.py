"""Arithmetic on counters that wrap, reset or are missing. An unknown input gives None."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def growth(before: int | None, after: int | None) -> int | None:
    """None if the counter decreased: it was reset, and its starting value is unknown."""
    if before is None or after is None or after < before:
        return None
    return after - before


def elapsed_ms(before: int | None, after: int | None) -> int | None:
    """Like `growth`, for totals that the kernel prints as 32 bits. A deep queue wraps one in under
    two days."""
    if before is None or after is None:
        return None
    if after >= before:
        return after - before
    wrapped = (after - before) % 2**32
    return wrapped if wrapped < 2**31 else None


def per(amount: float | None, whole: float | None, scale: float = 1.0) -> float | None:
    return None if amount is None or not whole else amount * scale / whole


def total(values: Iterable[float | None]) -> float | None:
    """The sum, or None if any value is unknown."""
    result = 0.0
    for value in values:
        if value is None:
            return None
        result += value
    return result


def totals(
    rows: Sequence[T], figures: Callable[[T], tuple[float | None, ...]]
) -> Iterable[float | None]:
    """The total of each figure over one or more rows."""
    if len(rows) == 1:
        return figures(rows[0])
    return map(total, zip(*map(figures, rows), strict=True))


def at_most(limit: float, value: float | None) -> float | None:
    return limit if value is not None and value > limit else value
