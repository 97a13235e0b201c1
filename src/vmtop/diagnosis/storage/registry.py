"""The kinds and rules of storage."""

from vmtop.diagnosis.kinds import IMMEDIATE, MONITORS, SLOWLY_IF_MILD, Kind, Rule, thrice_within
from vmtop.diagnosis.storage import drives, health, io_path, stores

_DEVICES = "vms", "diskstats"
_SLOW_DISKS = stores.SLOW, "disk-neighbour", "disk-saturated", "lock-bound", "cpu-bound"
_EFFECTS = "disk-stalled", "disk-errors", "io-error", "disk-filling", "disk-degraded"
_UNUSABLE = Kind(debounce=IMMEDIATE, explains=(*_EFFECTS, "unresponsive", *_SLOW_DISKS))

KINDS = {
    # A main loop can block behind a flood.
    "disk-neighbour": Kind(_DEVICES, explains=("unresponsive",)),
    "disk-saturated": Kind(_DEVICES),
    # The delay also gives the sources of a cause the time to show it.
    stores.SLOW: Kind(debounce=SLOWLY_IF_MILD),
    "disk-stalled": Kind(
        _DEVICES,
        explains=("unresponsive", "net-drops", "swapping", "disk-throttled", *_SLOW_DISKS),
    ),
    "disk-throttled": Kind(MONITORS, explains=_SLOW_DISKS, is_limit=True),
    "io-error": Kind(MONITORS, IMMEDIATE),
    # One failed write can make a guest's filesystem read-only, so it stays on screen.
    "disk-errors": Kind(MONITORS, IMMEDIATE._replace(gone_s=60), (stores.SLOW,)),
    "disk-full": _UNUSABLE,
    "disk-failed": _UNUSABLE,
    "disk-degraded": Kind(explained_by=("disk-stalled",)),
    "disk-filling": Kind(("vms", "space"), thrice_within(10)),  # Writeback has pauses.
    "unsafe-cache": Kind(debounce=IMMEDIATE),
    "cpu-bound": Kind(
        MONITORS, explains=(stores.SLOW, "disk-neighbour", "disk-saturated", "iothread-starved")
    ),
    "lock-bound": Kind(explains=(stores.SLOW, "disk-saturated")),
}
RULES: tuple[Rule, ...] = (
    health.stalled,
    health.stuck_in_qemu,
    health.unusable,
    health.degraded,
    drives.io_errors,
    drives.failed_requests,
    drives.unsafe_caches,
    drives.lock_bound,
    io_path.cpu_bound,
)
