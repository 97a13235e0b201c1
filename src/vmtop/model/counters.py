"""Arithmetic on counters that wrap, reset and go missing. None in gives None out."""

from collections.abc import Iterable


def growth(before: int | None, after: int | None) -> int | None:
    """A counter that falls belongs to something new, of whose start we know nothing."""
    if before is None or after is None or after < before:
        return None
    return after - before


def elapsed_ms(before: int | None, after: int | None) -> int | None:
    """The kernel prints these totals as 32 bits; a deep queue wraps one in under two days."""
    if before is None or after is None:
        return None
    if after >= before:
        return after - before
    wrapped = (after - before) % 2**32
    return wrapped if wrapped < 2**31 else None


def per(amount: float | None, whole: float | None, scale: float = 1.0) -> float | None:
    return None if amount is None or not whole else amount * scale / whole


def total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    result = 0.0
    for value in values:
        if value is None:
            return None
        result += value
    return result


def at_most(limit: float, value: float | None) -> float | None:
    return None if value is None else min(value, limit)
