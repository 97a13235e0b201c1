"""Statistics and a histogram of a probe's measurements."""

import math
from collections import Counter
from collections.abc import Sequence

FIGURES = ("min_us", "mean_us", "p50_us", "p90_us", "p99_us", "max_us", "deviation_us")


def figures(times_ns: Sequence[int]) -> dict[str, float]:
    sorted_ns, count = sorted(times_ns), len(times_ns)
    mean_ns = sum(sorted_ns) / count
    deviation_ns = math.sqrt(sum((ns - mean_ns) ** 2 for ns in sorted_ns) / count)
    percentiles = [sorted_ns[math.ceil(share * count) - 1] for share in (0.5, 0.9, 0.99)]
    found = (sorted_ns[0], mean_ns, *percentiles, sorted_ns[-1], deviation_ns)
    return {"count": count} | {
        name: round(ns / 1000, 2) for name, ns in zip(FIGURES, found, strict=True)
    }


def decades(times_ns: Sequence[int]) -> dict[int, list[int]]:
    """A netperf-style histogram: for each power of ten in µs, the counts by first digit."""
    cells = Counter(
        (10 ** (len(digits) - 1), int(digits[0])) for digits in (str(ns // 1000) for ns in times_ns)
    )
    low, high = (round(math.log10(pick(unit for unit, _ in cells))) for pick in (min, max))
    return {
        10**power: [cells[10**power, digit] for digit in range(10)]
        for power in range(low, high + 1)
    }
