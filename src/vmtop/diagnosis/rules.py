"""The list of rules, how long each kind of symptom must last, and which kinds hide which."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vmtop.diagnosis.kvm import exit_storms
from vmtop.diagnosis.net import links
from vmtop.diagnosis.storage import drives, hangs, io_path, stores
from vmtop.diagnosis.vms import event_loops, memory, qemu
from vmtop.model.events import INFO, SEVERITIES
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame

KINDS = (
    *(
        "disk-neighbour",
        "disk-saturated",
        stores.SLOW,
        "disk-stalled",
        "disk-throttled",
        "io-error",
    ),
    *("disk-filling", "unsafe-cache", "cpu-bound", "lock-bound", "cpu-starved", "cpu-quota"),
    *("iothread-starved", "exit-storm", "swapping", "memory-stalled", "unresponsive"),
    *("migration-stuck", "net-drops", "mac-flapping", "fdb-missing", "fdb-stale", "mtu"),
)
# These need only the frame. `find_symptoms` calls those that need the baselines too.
RULES: tuple[Callable[[Frame], Iterable[Symptom]], ...] = (
    hangs.stalled_storage,
    stores.stalled_stores,
    drives.io_errors,
    drives.filling,
    drives.unsafe_caches,
    drives.lock_bound,
    io_path.cpu_bound,
    event_loops.held_up,
    exit_storms.exit_storms,
    memory.swapping,
    memory.memory_stalls,
    qemu.unresponsive,
    qemu.stuck_migrations,
    links.drops,
    links.flapping,
    links.nowhere_to_flood,
    links.small_mtus,
)


class Debounce(NamedTuple):
    """A finding begins after `seen_s` of symptoms within `within_s`, and ends after `gone_s`
    without."""

    seen_s: float = 2.5
    within_s: float = 4.5
    gone_s: float = 4.5
    least: int = 2  # The minimum number of symptoms, whatever the interval.
    mild_share: float = 1.0  # The weight of a second whose symptom is not critical.
    may_recur: bool = True  # Whether bursts that are each too short add up to a finding.


# For facts that QEMU or the configuration states outright.
IMMEDIATE = Debounce(seen_s=0, least=1, gone_s=2.5, may_recur=False)
# Any program that starts, including vmtop, delays vCPUs and requests a little for some seconds.
_SLOWLY_IF_MILD = Debounce(within_s=7.5, mild_share=0.45)
_DEBOUNCE = {
    "io-error": IMMEDIATE,
    "unsafe-cache": IMMEDIATE,
    "cpu-starved": _SLOWLY_IF_MILD,
    stores.SLOW: _SLOWLY_IF_MILD,  # That also gives the sources of a cause the time to show it.
    "mac-flapping": Debounce(seen_s=0, within_s=12, gone_s=12, least=3, may_recur=False),
    # ARP retries once a second.
    "fdb-missing": Debounce(seen_s=0, within_s=10, gone_s=10, least=3, may_recur=False),
    # Writeback has pauses.
    "disk-filling": Debounce(seen_s=0, within_s=10, gone_s=10, least=3, may_recur=False),
}
_SLOW_DISKS = (stores.SLOW, "disk-neighbour", "disk-saturated", "lock-bound", "cpu-bound")
_LACK_CPU = ("cpu-starved", "cpu-quota", "iothread-starved")
_BURN_CPU = ("lock-bound", "cpu-bound")
# A finding hides the findings of these kinds, unless they have other victims.
_EXPLAINS = {
    "disk-stalled": ("unresponsive", "net-drops", "swapping", "disk-throttled", *_SLOW_DISKS),
    "unresponsive": ("net-drops", stores.SLOW),
    "disk-throttled": _SLOW_DISKS,
    "cpu-bound": (stores.SLOW, "disk-neighbour", "disk-saturated", "iothread-starved"),
    "lock-bound": (stores.SLOW, "disk-saturated"),
    "cpu-quota": ("cpu-starved", "iothread-starved", "net-drops"),
    "cpu-starved": ("iothread-starved", "net-drops"),
    "iothread-starved": ("net-drops",),
    "swapping": (stores.SLOW, "disk-saturated", "net-drops", "memory-stalled"),
    "memory-stalled": (stores.SLOW, "unresponsive", "net-drops"),
}


def debounce_of(symptom: Symptom) -> Debounce:
    return _DEBOUNCE.get(symptom.kind, _SLOWLY_IF_MILD if symptom.is_brief else Debounce())


def rank(symptom: Symptom) -> tuple[int, float, str]:
    """The sort key. Harm is rounded, so that similar findings do not keep swapping places."""
    return SEVERITIES.index(symptom.severity), -round(symptom.harm * 5), symptom.cause


def explains(one: Symptom, other: Symptom) -> bool:
    """Whether `other` is only an effect of `one`, and should be hidden."""
    if one.severity == INFO and other.severity != INFO and other.culprit:
        return False
    if (
        one.kind == "cpu-starved"
        and other.cause == event_loops.WAITING_LOOPS
        and other.culprit_key in (None, one.culprit_key)
    ):
        return True
    same_hog = one.kind in _BURN_CPU and other.kind == "cpu-starved"
    same_hog &= other.culprit_key in (None, one.culprit_key)
    silenced = one.cause == event_loops.WAITING_LOOPS and other.kind == "unresponsive"
    same_hang = one.kind == other.kind == "disk-stalled" and not one.cause.startswith(hangs.BLOCKED)
    same_hang &= other.cause.startswith(hangs.BLOCKED)
    no_cpu = one.kind in _LACK_CPU and other.kind == stores.SLOW and other.is_brief
    if no_cpu:
        return not set(one.victim_keys).isdisjoint(other.victim_keys)
    related = same_hog or silenced or same_hang or other.kind in _EXPLAINS.get(one.kind, ())
    return related and set(other.victim_keys) <= set(one.victim_keys)
