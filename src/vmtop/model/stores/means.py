"""Means over the disks or the servers of a store."""

from collections.abc import Iterable

from vmtop.model.counters import per


def weighted_mean(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The mean of the known values, each with its weight."""
    known = [(value, weight) for value, weight in pairs if value is not None and weight]
    return per(sum(value * weight for value, weight in known), sum(weight for _, weight in known))
