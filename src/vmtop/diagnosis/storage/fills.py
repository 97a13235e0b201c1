"""How fast each pool and filesystem fills: a moving mean of its growth."""

from msgspec.structs import replace

from vmtop.diagnosis.baselines import weight_of
from vmtop.diagnosis.storage.health import POOLS
from vmtop.model.diagnosis_state import Fill
from vmtop.model.frame import Frame

MEAN_S = 20
LEAST_S = 5  # The interval at which ZFS allocates.


def fills_of(frame: Frame) -> dict[str, Fill]:
    """By the key of a store or a volume, up to and including this frame."""
    levels = {
        store.key: Fill(store.used_pct, store.metadata_used_pct or 0)
        for store in frame.stores
        if store.kind in POOLS and store.used_pct is not None
    }
    levels |= {v.key: Fill(100 - v.free_pct, 0) for v in frame.volumes if v.free_pct is not None}
    known, seconds = frame.state_before.baselines.fills, frame.interval_s or 0
    return {key: _next(known.get(key), now, seconds) for key, now in levels.items()}


def _next(was: Fill | None, now: Fill, seconds: float) -> Fill:
    """What has grown during a gap in the samples has no rate."""
    if was is None or not seconds:
        return now
    weight = weight_of(seconds, max(was.watched_s, LEAST_S), MEAN_S)

    def mean(per_s: float, growth: float) -> float:
        return per_s + (growth / seconds - per_s) * weight

    return replace(
        now,
        pct_per_s=mean(was.pct_per_s, now.used_pct - was.used_pct),
        metadata_pct_per_s=mean(
            was.metadata_pct_per_s, now.metadata_used_pct - was.metadata_used_pct
        ),
        watched_s=was.watched_s + seconds,
    )
