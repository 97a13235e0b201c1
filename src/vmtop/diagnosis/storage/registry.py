"""The kinds and rules of storage."""

from vmtop.diagnosis.kinds import IMMEDIATE, MONITORS, SLOWLY_IF_MILD, Kind, Rule, thrice_within
from vmtop.diagnosis.storage import drives, hangs, io_path, stores

_DEVICES = "vms", "diskstats"
_SLOW_DISKS = stores.SLOW, "disk-neighbour", "disk-saturated", "lock-bound", "cpu-bound"

KINDS = {
    "disk-neighbour": Kind(_DEVICES),
    "disk-saturated": Kind(_DEVICES),
    # The delay also gives the sources of a cause the time to show it.
    stores.SLOW: Kind(debounce=SLOWLY_IF_MILD),
    "disk-stalled": Kind(
        _DEVICES,
        explains=("unresponsive", "net-drops", "swapping", "disk-throttled", *_SLOW_DISKS),
    ),
    "disk-throttled": Kind(MONITORS, explains=_SLOW_DISKS),
    "io-error": Kind(MONITORS, IMMEDIATE),
    "disk-filling": Kind(("vms", "space"), thrice_within(10)),  # Writeback has pauses.
    "unsafe-cache": Kind(debounce=IMMEDIATE),
    "cpu-bound": Kind(
        MONITORS, explains=(stores.SLOW, "disk-neighbour", "disk-saturated", "iothread-starved")
    ),
    "lock-bound": Kind(explains=(stores.SLOW, "disk-saturated")),
}
RULES: tuple[Rule, ...] = (
    hangs.stalled_storage,
    stores.stalled_stores,
    drives.io_errors,
    drives.filling,
    drives.unsafe_caches,
    drives.lock_bound,
    io_path.cpu_bound,
)
