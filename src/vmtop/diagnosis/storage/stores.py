"""Finds the cause of slow VM disks on their store, with or without a block device below it."""

from collections.abc import Iterator, Sequence

from vmtop.diagnosis import wording
from vmtop.diagnosis.cpu.waits import throttled_vms
from vmtop.diagnosis.storage import devices, senders
from vmtop.diagnosis.storage.elimination import is_in_the_network, locate
from vmtop.diagnosis.storage.latency import FELT_SHARE, Latencies, Latency, Level, delivers
from vmtop.diagnosis.storage.senders import Load
from vmtop.diagnosis.wording import ms, others, pct, rate, size
from vmtop.model.findings import USUALLY, Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY
from vmtop.model.stores.topology import DiskKey

SLOW = "disk-slow"
CONTENDED_PCT = 50  # A device that is busy half of the time makes every other request queue.
# Waiting for a CPU adds time slices to a request, and so explains only a wait of this length.
CPU_WAIT_MS, CPU_WAIT_PCT = 15, 5
QUOTA_WAIT_MS = 100  # A throttled QEMU waits for the next period.
_HELD_ELSEWHERE = ("disk-throttled", "lock-bound", "cpu-bound")
_STOPPED = ("unresponsive", "swapping", "memory-stalled", "disk-stalled")


def _shared_store(frame: Frame, disk: DiskKey) -> StoreRow | None:
    """The lowest store that gets all of the disk's I/O."""
    place = frame.store_tables.topology.places.get(disk)
    whole = [s for s in frame.store_tables.under(disk) if place and s.key in place.whole]
    return whole[-1] if whole else None


def cause_of(frame: Frame, disk: DiskKey) -> str | None:
    store = _shared_store(frame, disk)
    return f"store {store.group or store.key}" if store else None


def slow_stores(latencies: Latencies, known: Sequence[Symptom]) -> Iterator[Symptom]:
    """One symptom for each store. `known` has the symptoms of the other rules."""
    frame = latencies.frame
    held = {s.disk for s in known if s.kind in _HELD_ELSEWHERE and not s.only_sustains}
    stopped = {key for s in known if s.kind in _STOPPED for key in s.victim_keys}
    by_cause: dict[str, Symptom] = {}
    for symptom in devices.slow_devices(latencies, held):
        cause = (symptom.disk and cause_of(frame, symptom.disk)) or symptom.cause
        if cause not in by_cause or (symptom.culprit and not by_cause[cause].culprit):
            by_cause[cause] = symptom._replace(cause=cause)
    groups: dict[str, list[Latency]] = {}
    suspects = [each for each in latencies.by_disk.values() if each.is_suspect]
    slowed = latencies.from_level(Level.STILL_SLOW)
    for each in slowed + [each for each in suspects if each.level < Level.STILL_SLOW]:
        if each.drive.key not in held and each.vm_key not in stopped:
            cause = cause_of(frame, each.drive.key) or f"disks {each.vm_key}"
            groups.setdefault(cause, []).append(each)
    for cause, slow in groups.items():
        of_device = by_cause.get(cause)
        if of_device and of_device.culprit:
            continue
        found = _explain(latencies, cause, slow)
        if found and (of_device is None or (found.culprit and not found.only_sustains)):
            by_cause[cause] = found
    yield from by_cause.values()


def _busiest_device(frame: Frame, slow: Latency) -> DiskRow | None:
    names = next((row.device_names for row in frame.vm_storage if row.key == slow.drive.key), ())
    disks = (disk for disk in frame.disks if disk.name in names and disk.ios_per_s)
    return max(disks, key=lambda disk: (disk.in_total, disk.util_pct or 0), default=None)


def _explain(latencies: Latencies, cause: str, slow: list[Latency]) -> Symptom | None:
    frame = latencies.frame
    store, disk = _shared_store(frame, slow[0].drive.key), _busiest_device(frame, slow[0])
    loads: list[Load] = []
    if disk:
        loads = senders.on_device(frame, disk, devices.drives_on(frame, disk))
    elif store:
        alike = [s for s in frame.stores if s is store or (s.group and s.group == store.group)]
        loads = senders.on_stores(frame, alike)
    level = max(each.level for each in slow)
    slowest = [each.drive for each in slow if each.level == level]
    loads, hogs = senders.neighbours(loads, latencies, slowest, disk)
    victims = [each for each in slow if senders.are_smaller(each.vm_key, loads, hogs)]
    if victims and _is_contended(latencies, store, disk, hogs, victims[0]):
        where = store.name if store else disk.name if disk else ""
        state = f"is {pct(disk.util_pct)} busy" if disk else "is shared"
        advice = devices.advice_on_neighbour(frame, hogs[0], disk)
        sentence = f"{where} {state}, and {senders.blame(hogs)}."
        found = _symptom(cause, victims, sentence, _evidence(store, disk, loads), advice)
        # With a culprit as further evidence, a smaller rise is enough.
        is_felt = victims[0].lost_share >= FELT_SHARE or victims[0].is_suspect
        is_weak = found.only_sustains and not is_felt
        found = found._replace(kind="disk-neighbour", only_sustains=is_weak)
        return found.blaming([load.name for load in hogs])
    slow = [e for e in slow if e.level >= Level.STILL_SLOW and not _waits_for_a_cpu(frame, e)]
    if not slow:
        return None
    located = locate(latencies, store, disk, slow)
    evidence = (*_evidence(store, disk, loads), *located.notes)
    return _symptom(cause, slow, located.sentence, evidence, located.next_step)


def _is_contended(
    latencies: Latencies,
    store: StoreRow | None,
    disk: DiskRow | None,
    hogs: Sequence[Load],
    victim: Latency,
) -> bool:
    """Whether the store is at its limit. A server has no utilization to show that, so the load
    must be new, or large."""
    if disk:
        slowest_ms = max(
            disk.read_await_ms or 0, disk.write_await_ms or 0, disk.flush_await_ms or 0
        )
        explains = slowest_ms >= victim.requests.wait_ms * devices.EXPLAINS_SHARE
        return explains and (disk.util_pct or 0) >= CONTENDED_PCT
    if store is None or store.health not in (HEALTHY, None):
        return False
    if is_in_the_network(latencies.frame, store, victim):
        return False
    is_large = delivers(store.measured_ios_per_s, store.measured_bytes_per_s)
    return is_large or (latencies.has_slowed(victim.drive) and all(load.is_new for load in hogs))


def _waits_for_a_cpu(frame: Frame, slow: Latency) -> bool:
    if slow.requests.wait_ms < QUOTA_WAIT_MS and slow.vm_key in throttled_vms(frame):
        return True
    vm = frame.vm_of(slow.drive.vm)
    wait_pct = max(vm.loop_wait_pct or 0, vm.steal_pct or 0) if vm else 0
    is_much = wait_pct >= max(CPU_WAIT_PCT, 100 * min(slow.lost_share, 1) * devices.EXPLAINS_SHARE)
    return is_much and slow.requests.wait_ms < CPU_WAIT_MS


def describe(store: StoreRow) -> str:
    load = f"{rate(store.measured_ios_per_s)} IOPS and {size(store.measured_bytes_per_s)}/s"
    load = "an unknown load" if store.measured_ios_per_s is None else load
    figures = [f"{load} from {store.vm_count} VM{'s' * (store.vm_count != 1)}"]
    if store.own_await_ms is not None:
        figures.append(f"its own await {ms(store.own_await_ms)}")
    if store.rtt_ms is not None:
        figures.append(f"round trip {ms(store.rtt_ms)}")
    if store.retransmits_per_s:
        figures.append(f"{rate(store.retransmits_per_s)} retransmits/s")
    return f"{store.name} ({store.kind}): {', '.join(figures)}"


def _evidence(store: StoreRow | None, disk: DiskRow | None, loads: Sequence[Load]) -> list[str]:
    place = [devices.describe(disk)] if disk else [describe(store)] if store else []
    return place + [str(load) for load in loads[:3] if len(loads) > 1]


def _symptom(
    cause: str,
    slow: Sequence[Latency],
    sentence: str,
    evidence: Sequence[str],
    advice: Advice,
) -> Symptom:
    worst = slow[0]
    drive, requests = worst.drive, worst.requests
    names = tuple(dict.fromkeys(each.drive.vm for each in slow))
    peers = f" (its peers {ms(worst.peers_ms)})" if worst.peers_ms else USUALLY
    opening = f"{drive.vm} waits {ms(requests.wait_ms)} per {requests.kind}{peers}."
    return Symptom(
        kind=SLOW,
        cause=cause,
        severity=wording.severity(requests.wait_ms >= devices.VERY_SLOW_MS),
        harm=devices.lost_share(drive) if worst.is_suspect else min(worst.lost_share, 1),
        victims=names,
        culprit=None,
        summary=f"{opening} {sentence}{others(names)}",
        evidence=(*(devices.describe_drive(each.drive) for each in slow[:3]), *evidence),
        disk=drive.key,
        is_brief=requests.wait_ms < CPU_WAIT_MS,
        only_sustains=worst.level < Level.SLOW,
    ).advised(advice)
