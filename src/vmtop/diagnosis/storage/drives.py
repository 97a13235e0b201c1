"""Rules for a VM's own disks: limits, errors, cache modes, and the host's locks."""

from collections import Counter
from collections.abc import Iterator

from vmtop.diagnosis import wording
from vmtop.diagnosis.advice.disks import raise_limit
from vmtop.diagnosis.advice.stores import inspect
from vmtop.diagnosis.host.kernel_threads import is_carrier
from vmtop.diagnosis.storage.devices import NOTICED_MS, describe_drive, lost_share, wait_ms, waits
from vmtop.diagnosis.storage.latency import Latencies, Level
from vmtop.diagnosis.storage.space import FULL_PCT, largest_in
from vmtop.diagnosis.storage.stores import cause_of
from vmtop.diagnosis.wording import others, pct, rate, size
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Advice, Symptom
from vmtop.model.frame import Frame
from vmtop.model.storage.drive_setup import QEMU, StorageRow
from vmtop.model.storage.drives import DriveRow
from vmtop.sample.labels import identity
from vmtop.sample.monitor import LIBVIRT, NO_SPACE

# Limits are enforced in time slices, so a throttled guest stays below its limit.
AT_LIMIT_PCT, STILL_AT_LIMIT_PCT = 75, 50
# The share of time spent waiting. Below it, a guest merely runs near its limit, unless it has
# slowed and uses all of that limit.
HELD_SHARE, FULLY_USED_PCT = 0.5, 90
HELD_BACK = 0.75  # A VM that gets less than this share of its usual work done has been slowed.
LIMITED_RISE, MORE_DEMAND = 3, 1.3
# The share of its requests' time. The kernel does not report the spinning before a sleep.
LOCKED_SHARE = 0.2


def slow_drives(frame: Frame, from_ms: float) -> list[DriveRow]:
    slow = [d for d in frame.vm_disks if d.ios_per_s and wait_ms(d) >= from_ms]
    return sorted(slow, key=wait_ms, reverse=True)


def severity_of_limit(latencies: Latencies, drive: DriveRow) -> str:
    """A limit that its VM has always met, or has run into with a new load, is what it paid for."""
    if (latency := latencies.by_disk.get(drive.key)) is None:
        return WARNING
    demand = latencies.load_rise_of(drive)
    has_asked_for_more = latency.is_watched and (demand or 0) >= MORE_DEMAND
    is_slower = (latency.rise or 0) >= LIMITED_RISE and not has_asked_for_more
    return WARNING if is_slower or (demand is not None and demand < HELD_BACK) else INFO


def throttled(latencies: Latencies) -> Iterator[Symptom]:
    frame = latencies.frame
    slowed = {each.drive.key for each in latencies.from_level(Level.SLOW)}
    drives = slow_drives(frame, NOTICED_MS)
    held = {d.key: d for d in drives if lost_share(d) >= HELD_SHARE or d.key in slowed}
    for limit in sorted(frame.io_limits if held else (), key=lambda row: -(row.used_pct or 0)):
        used_pct = limit.used_pct or 0
        if used_pct < STILL_AT_LIMIT_PCT or (drive := held.pop(limit.key[:2], None)) is None:
            continue
        if lost_share(drive) < HELD_SHARE and used_pct < FULLY_USED_PCT:
            continue
        vm, in_qemu = next(vm for vm in frame.vms if vm.key == drive.key[0]), limit.set_by == QEMU
        amount = (
            f"{size(limit.limit)}/s" if limit.kind.endswith("bps") else f"{rate(limit.limit)} IOPS"
        )
        yield Symptom(
            kind="disk-throttled",
            cause=f"limit {drive.key[0]}",
            severity=severity_of_limit(latencies, drive),
            harm=lost_share(drive),
            victims=(drive.vm,),
            culprit=None,
            summary=f"{waits(drive)} It is held by its own {'QEMU' if in_qemu else 'cgroup'} limit of {amount} on {drive.name}.",
            evidence=(
                describe_drive(drive),
                f"It uses {pct(limit.used_pct)} of its {limit.kind} limit",
            ),
            disk=drive.key,
            only_sustains=used_pct < AT_LIMIT_PCT,
        ).advised(raise_limit(frame, vm, limit))


def io_errors(frame: Frame) -> Iterator[Symptom]:
    """Guests that an I/O error has paused. They look idle, and no request counts as failed.

    Only a blocking query tells which disk is at fault, so VMs that share a store are one cause.
    """
    paused = [vm for vm in frame.vms if vm.state == "io-error"]
    suspects: dict[str, list[StorageRow]] = {vm.key: [] for vm in paused}
    for row in frame.vm_storage if paused else ():
        if row.key[0] in suspects and _may_have_failed(row):
            suspects[row.key[0]].append(row)
    stores = {
        key: sorted({cause for row in rows if (cause := cause_of(frame, row.key))})
        for key, rows in suspects.items()
    }
    counts = Counter(cause for causes in stores.values() for cause in causes)
    by_cause: dict[str, list[Symptom]] = {}
    for vm in paused:
        disks = suspects[vm.key]
        full = next(filter(_lacks_space, disks), None)
        place = full and (full.mount or full.devices)
        shared = max(stores[vm.key], key=counts.__getitem__, default=vm.key)
        symptom = Symptom(
            kind="io-error",
            cause=f"volume {full.volume}" if full and full.volume else f"error {shared}",
            severity=CRITICAL,
            harm=1,
            victims=(vm.name,),
            culprit=None,
            summary=f"{vm.name} is paused: {vm.state_reason}."
            + (f" {place} is full." if place else ""),
            evidence=tuple(map(_describe_suspect, disks[:3])),
            advice=f"{'Make room' if full else 'Mend the storage'}, then resume it. The request is tried again.",
            command=wording.virsh(vm, "resume")
            or (largest_in(full.mount) if full and full.mount else "dmesg --ctime | tail -n 30"),
        )
        by_cause.setdefault(symptom.cause, []).append(symptom)
    for first, *rest in by_cause.values():
        victims = (*first.victims, *(each.victims[0] for each in rest))
        yield first._replace(victims=victims, summary=first.summary + others(victims))


def _may_have_failed(row: StorageRow) -> bool:
    return row.io_status != "ok" if row.io_status else not row.read_only


def _lacks_space(row: StorageRow) -> bool:
    return row.io_status == NO_SPACE if row.io_status else _is_on_a_full_filesystem(row)


def _is_on_a_full_filesystem(row: StorageRow) -> bool:
    return row.free_pct is not None and row.free_pct <= FULL_PCT


def _describe_suspect(row: StorageRow) -> str:
    free = None if row.free_bytes is None else f"{size(row.free_bytes)} free"
    facts = (
        ", ".join(filter(None, (row.io_status, free))) or f"on {row.store or 'an unknown store'}"
    )
    return f"{row.name} is {row.file}: {facts}"


def failed_requests(frame: Frame) -> Iterator[Symptom]:
    """Errors that QEMU reports to a guest that runs on. The disks of one store are one cause.

    libvirt does not pass on the counts of failures, so there they show only if nothing succeeds.
    """
    failing = {d.key: d.failing for d in frame.vm_disks if d.failing and d.source == LIBVIRT.name}
    spans = (each.failures for each in frame.spans.monitors.values())
    if not (failing or any(span and span.before and span.after != span.before for span in spans)):
        return
    by_cause: dict[str, list[StorageRow]] = {}
    for row in sorted(frame.vm_storage, key=lambda row: -(row.failures_per_s or 0)):
        if row.failures_per_s or row.key in failing:
            cause = cause_of(frame, row.key) or f"disks {row.key[0]}"
            by_cause.setdefault(f"errors {cause}", []).append(row)
    for cause, rows in by_cause.items():
        first, names = rows[0], tuple(dict.fromkeys(row.vm for row in rows))
        which = (
            f"all {failing[first.key]} on {first.name} fail"
            if first.key in failing
            else f"requests to {first.name} fail, at {rate(first.failures_per_s)} a second"
        )
        where, advice = _place_of_errors(frame, first)
        yield Symptom(
            kind="disk-errors",
            cause=cause,
            severity=CRITICAL,
            harm=1,
            victims=names,
            culprit=None,
            summary=f"{first.vm} gets I/O errors: {which}.{where}{others(names)}",
            evidence=tuple(
                f"{row.vm} {row.name} is {row.file}"
                + (f": {row.failures} failed since it started" if row.failures else "")
                for row in rows[:3]
            ),
        ).advised(advice._replace(text=f"{advice.text} Then check the guest's filesystems."))


def _place_of_errors(frame: Frame, row: StorageRow) -> tuple[str, Advice]:
    """A sentence about the store of a disk that fails, and where to look."""
    if _is_on_a_full_filesystem(row):
        return f" {row.mount} is full.", Advice("Make room.", largest_in(row.mount))
    stores = frame.store_tables.under(row.key)
    where = f" It lies on {stores[0].name}." if stores else ""
    if stores and stores[0].key in frame.store_tables.topology.network:  # The kernel sees nothing.
        return where, inspect(stores[0])
    return where, Advice("Find out why its storage fails.", "dmesg --ctime | tail -n 30")


def unsafe_caches(frame: Frame) -> Iterator[Symptom]:
    keys = {drive.key[0] for drive in frame.vm_disks if drive.cache_mode == "unsafe"}
    rows = frame.storage_of(keys) if keys else ()
    if disks := [row for row in rows if row.cache_mode == "unsafe" and not row.read_only]:
        first, victims = disks[0], tuple(dict.fromkeys(disk.vm for disk in disks))
        yield Symptom(
            kind="unsafe-cache",
            cause="unsafe cache",
            severity=WARNING,
            harm=0,
            victims=victims,
            culprit=None,
            summary=f"{first.vm} will lose data if the host crashes: {first.name} has cache=unsafe, which ignores its flushes."
            + others(victims),
            evidence=tuple(f"{disk.vm} {disk.name} is {disk.file}" for disk in disks[:5]),
            advice="Unless its data is disposable, set cache=none and restart it.",
            command=wording.virsh(frame.vm_of(first.vm), "edit") or "vmtop dump vm_storage -n 1",
        )


def lock_bound(frame: Frame) -> Iterator[Symptom]:
    locked = {row.key[0]: row for row in frame.lock_waits}
    for drive in slow_drives(frame, NOTICED_MS) if locked else ():
        in_requests_pct = (drive.await_ms or 0) * (drive.ios_per_s or 0) / 10
        if (row := locked.pop(drive.key[0], None)) and row.wait_pct >= max(
            in_requests_pct * LOCKED_SHARE, 5
        ):
            share = pct(min(100, 100 * row.wait_pct / max(in_requests_pct, 1e-9)))
            yield Symptom(
                kind="lock-bound",
                cause=f"lock {identity(row.rival or drive.vm)}",
                severity=WARNING,
                harm=lost_share(drive),
                victims=(drive.vm,),
                culprit=None if is_carrier(row.rival or "") else row.rival,
                summary=f"{waits(drive)} {share} of that is waiting for a lock in the host's kernel"
                + (f", which {row.rival} contends for." if row.rival else "."),
                evidence=(
                    describe_drive(drive),
                    f"Its threads wait for locks for {pct(row.wait_pct)} of one thread's time",
                ),
                advice="Neither the device nor the CPU is the limit. A profile names the call site.",
                command=wording.profile(drive.vm),
                disk=drive.key,
            )
