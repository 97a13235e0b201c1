"""Finds the cause of slow VM disks on their store, with or without a block device below it.

Without a cause the finding still stands. It then says what was ruled out, and what would tell.
"""

from collections.abc import Iterator, Sequence

from vmtop.diagnosis import wording
from vmtop.diagnosis.cpu.waits import throttled_vms
from vmtop.diagnosis.storage import devices, senders
from vmtop.diagnosis.storage.latency import FELT_SHARE, Latencies, Latency, Level, delivers
from vmtop.diagnosis.storage.senders import Load
from vmtop.diagnosis.wording import ms, others, pct, quote, rate, size
from vmtop.model.events import CRITICAL
from vmtop.model.findings import USUALLY, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.disks import DiskRow
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.store import HEALTHY, STALLED
from vmtop.model.stores.topology import DiskKey

SLOW = "disk-slow"
CONTENDED_PCT = 50  # A device that is busy half of the time makes every other request queue.
NETWORK_SHARE = 0.5  # Of the guest's wait. A longer TCP round trip puts the delay in the network.
LOSS_SHARE = 0.01  # Retransmits for each request. TCP sends a few to any server that is slow.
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


def _cause_of(frame: Frame, disk: DiskKey) -> str | None:
    store = _shared_store(frame, disk)
    return f"store {store.group or store.key}" if store else None


def slow_stores(latencies: Latencies, known: Sequence[Symptom]) -> Iterator[Symptom]:
    """One symptom for each store. `known` has the symptoms of the other rules."""
    frame = latencies.frame
    held = {s.disk for s in known if s.kind in _HELD_ELSEWHERE and not s.only_sustains}
    stopped = {key for s in known if s.kind in _STOPPED for key in s.victim_keys}
    by_cause: dict[str, Symptom] = {}
    for symptom in devices.slow_devices(latencies, held):
        cause = (symptom.disk and _cause_of(frame, symptom.disk)) or symptom.cause
        if cause not in by_cause or (symptom.culprit and not by_cause[cause].culprit):
            by_cause[cause] = symptom._replace(cause=cause)
    groups: dict[str, list[Latency]] = {}
    for each in latencies.from_level(Level.STILL_SLOW):
        if each.drive.key not in held and each.vm_key not in stopped:
            cause = _cause_of(frame, each.drive.key) or f"disks {each.vm_key}"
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
    # The VM with the smallest share is the least likely to be the cause.
    shares = {load.key: load.pct for load in loads}
    witness = min(slow, key=lambda each: (-each.level, shares.get(each.vm_key, 0)))
    loads = senders.with_history(loads, latencies, witness.vm_key, disk)
    hogs = senders.hogs(loads, devices.has_slowed(witness))
    victims = [each for each in slow if hogs and senders.are_smaller(each.vm_key, loads, hogs)]
    if victims and _is_contended(store, disk, hogs, victims[0]):
        where = store.name if store else disk.name if disk else ""
        state = f"is {pct(disk.util_pct)} busy" if disk else "is shared"
        advice = devices.advice_on_neighbour(frame, hogs[0], disk)
        sentence = f"{where} {state}, and {senders.blame(hogs)}."
        found = _symptom(cause, victims, sentence, _evidence(store, disk, loads), advice)
        # With a culprit as further evidence, a smaller rise is enough.
        is_weak = found.only_sustains and victims[0].lost_share < FELT_SHARE
        found = found._replace(kind="disk-neighbour", only_sustains=is_weak)
        return found.blaming([load.name for load in hogs])
    if not (slow := [each for each in slow if not _waits_for_a_cpu(frame, each)]):
        return None
    sentence, ruled_out = _locate(frame, store, disk, slow)
    evidence = (*_evidence(store, disk, loads), *ruled_out)
    return _symptom(cause, slow, sentence, evidence, _next_step(store, disk, slow[0]))


def _is_contended(
    store: StoreRow | None, disk: DiskRow | None, hogs: Sequence[Load], victim: Latency
) -> bool:
    """Whether the store is at its limit. A server has no utilization to show that, so the load
    must be new, or large."""
    if disk:
        slowest_ms = max(
            disk.read_await_ms or 0, disk.write_await_ms or 0, disk.flush_await_ms or 0
        )
        explains = slowest_ms >= victim.requests.wait_ms * devices.EXPLAINS_SHARE
        return explains and (disk.util_pct or 0) >= CONTENDED_PCT
    if store is None or store.health not in (HEALTHY, None) or _is_in_the_network(store, victim):
        return False
    is_large = delivers(store.measured_ios_per_s, store.measured_bytes_per_s)
    return is_large or (devices.has_slowed(victim) and all(load.is_new for load in hogs))


def _tcp_rtt_ms(store: StoreRow) -> float | None:
    """NFS gives the round trip of its calls, which includes the server's work."""
    return None if store.queue_ms is not None else store.rtt_ms


def _is_in_the_network(store: StoreRow, slow: Latency) -> bool:
    is_far = (_tcp_rtt_ms(store) or 0) >= slow.requests.wait_ms * NETWORK_SHARE
    return is_far and (store.retransmits_per_s or 0) > LOSS_SHARE * (store.measured_ios_per_s or 0)


def _waits_for_a_cpu(frame: Frame, slow: Latency) -> bool:
    if slow.requests.wait_ms < QUOTA_WAIT_MS and slow.vm_key in throttled_vms(frame):
        return True
    vm = frame.vm_of(slow.drive.vm)
    wait_pct = max(vm.loop_wait_pct or 0, vm.steal_pct or 0) if vm else 0
    is_much = wait_pct >= max(CPU_WAIT_PCT, 100 * min(slow.lost_share, 1) * devices.EXPLAINS_SHARE)
    return is_much and slow.requests.wait_ms < CPU_WAIT_MS


def _locate(
    frame: Frame, store: StoreRow | None, disk: DiskRow | None, slow: Sequence[Latency]
) -> tuple[str, tuple[str, ...]]:
    """A sentence that says where the time is lost, and what was ruled out."""
    worst, ruled_out = slow[0], ["no I/O limit that vmtop knows of holds it"]
    if store and store.vm_count == 1:
        ruled_out.append(f"no other VM of this host uses {store.name}")
    elif store and not store.unmeasured_disks:
        ruled_out.append("no VM of this host has brought a large new load")
    notes = [f"Ruled out: {'; '.join(ruled_out)}"]
    if store is None:
        return "Its store is unknown.", (*notes, "Running as root would show its store")
    if store.unmeasured_disks:
        notes.append(f"Unknown: the load of {store.unmeasured_disks} disks that have no monitor")
    below = frame.store_tables.under(worst.drive.key)
    if sick := next((each for each in below if each.health not in (HEALTHY, None)), None):
        return f"{sick.name} is {sick.health}{sick.detail and ': '}{sick.detail or ''}.", (*notes,)
    own_ms = disk.await_ms if disk else store.own_await_ms
    if own_ms is not None and own_ms < worst.requests.wait_ms * devices.EXPLAINS_SHARE:
        sentence = f"{store.name} takes only {ms(own_ms)}, so the time is lost in QEMU or the host's kernel."
        return sentence, (*notes, "Timing its I/O layers would tell where")
    if disk:
        if not frame.disk_users:
            notes.append("Unknown: the host's own programs; bpf or ftrace would tell")
        return f"{store.name} itself is slow, at {pct(disk.util_pct)} busy.", (*notes,)
    notes.append("Unknown: the server's own state, and the load from other hosts")
    if _is_in_the_network(store, worst):
        return f"The network to {store.name} loses packets.", (*notes,)
    return f"{store.name} is slow.", (*notes,)


def _next_step(store: StoreRow | None, disk: DiskRow | None, worst: Latency) -> tuple[str, str]:
    if store is None or (
        disk and (disk.await_ms or 0) < worst.requests.wait_ms * devices.EXPLAINS_SHARE
    ):
        command = f"vmtop dump layers -n 5 --layers={quote(worst.drive.vm)}"
        return "Find the layer that takes the time.", command
    if disk:
        return "Look for errors or resets of the device.", devices.kernel_log_of(disk)
    if store.kind == "rbd":
        return "Look for recovery, slow requests or a slow OSD.", "ceph health detail"
    return "Look at the server, and at the paths to it.", "vmtop dump stores store_members -n 3"


def describe(store: StoreRow) -> str:
    figures = [
        f"{rate(store.measured_ios_per_s)} IOPS and {size(store.measured_bytes_per_s)}/s from "
        f"{store.vm_count} VM{'s' * (store.vm_count != 1)}"
    ]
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
    advice: tuple[str, str],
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
        harm=min(worst.lost_share, 1),
        victims=names,
        culprit=None,
        summary=f"{opening} {sentence}{others(names)}",
        evidence=(*(devices.describe_drive(each.drive) for each in slow[:3]), *evidence),
        advice=advice[0],
        command=advice[1],
        disk=drive.key,
        is_brief=requests.wait_ms < CPU_WAIT_MS,
        only_sustains=worst.level < Level.SLOW,
    )


def stalled_stores(frame: Frame) -> Iterator[Symptom]:
    """Hung stores that QEMU reaches with its own client, so that no device or thread shows it."""
    in_qemu = frame.store_tables.topology.network
    for store in (s for s in frame.stores if s.health == STALLED and s.key in in_qemu):
        if names := tuple(vm.name for vm in frame.vms if vm.key in store.vm_keys):
            yield Symptom(
                kind="disk-stalled",
                cause=f"{STALLED} {store.key}",
                severity=CRITICAL,
                harm=1,
                victims=names,
                culprit=None,
                summary=f"{names[0]}'s storage hangs. {store.name}: {store.detail or 'no request completes'}.{others(names)}",
                evidence=(describe(store),),
                advice="Look at the server, and at the paths to it.",
                command="vmtop dump stores store_members -n 3",
            )
