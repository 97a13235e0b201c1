"""Percentiles of the requests that completed between two readings of the trace."""

from typing import NamedTuple

from vmtop.sample.trace import Latencies, bucket_middle_us, bucket_of


class Percentiles(NamedTuple):
    p50_ms: float
    p99_ms: float
    max_ms: float


def derive_percentiles(before: Latencies | None, after: Latencies) -> Percentiles | None:
    old = before.buckets if before else {}
    counts = sorted((b, n - old.get(b, 0)) for b, n in after.buckets.items() if n != old.get(b, 0))
    if not counts or any(count < 0 for _, count in counts):
        return None
    # The exact maximum covers the last reading only, and readings may have been dropped.
    top = counts[-1][0]
    exact = after.max_us is not None and bucket_of(after.max_us) == top
    max_us = after.max_us if exact and after.max_us else bucket_middle_us(top)
    requests = sum(count for _, count in counts)

    def percentile_ms(share: float) -> float:
        seen = 0
        for bucket, count in counts:
            seen += count
            if seen >= share * requests:
                return min(bucket_middle_us(bucket), max_us) / 1000
        return max_us / 1000

    return Percentiles(percentile_ms(0.5), percentile_ms(0.99), max_us / 1000)
