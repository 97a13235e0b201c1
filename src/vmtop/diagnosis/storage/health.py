"""Rules for stores whose own state is bad: stalled, failed, full, or short of a disk or a path."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vmtop.diagnosis.advice import stores as advice
from vmtop.diagnosis.storage import hangs
from vmtop.diagnosis.storage.stores import describe
from vmtop.diagnosis.wording import others, pct
from vmtop.formatting import format_duration, name_some
from vmtop.model.events import CRITICAL, INFO, WARNING
from vmtop.model.findings import Symptom
from vmtop.model.frame import Frame
from vmtop.model.stores.rows import MemberRow, StoreRow
from vmtop.model.stores.store import DEGRADED, FAILED, FULL, READ_ONLY, REBUILDING, STALLED
from vmtop.sample.kernel_log import POOL_FULL, POOL_OK
from vmtop.sample.sockets import SERVER

POOLS = "thin", "zfs"
_JUDGED_BY_HANGS = "disk", "loop", "partition"
_WITH_ALL = "resync", "reshape"
TOGETHER_NS, SILENT_NS = 2 * 10**9, 5 * 10**9


def users_of(frame: Frame, stores: Sequence[StoreRow]) -> tuple[str, ...]:
    """Those that are paused or seem to wait come first."""
    keys = {key for store in stores for key in store.vm_keys}
    vms = [vm for vm in frame.vms if vm.key in keys]
    vms.sort(key=lambda vm: (vm.state != "io-error", not (vm.blocked_in or vm.io_stopped_ns)))
    return tuple(vm.name for vm in vms)


def _by_cause(frame: Frame, stores: Sequence[StoreRow]) -> dict[str, list[StoreRow]]:
    """Leaves out a store that lies on another of them, and joins those of one server."""
    keys = {store.key for store in stores}
    causes: dict[str, list[StoreRow]] = {}
    for store in stores:
        if keys.isdisjoint(_all_below(frame, store)):
            causes.setdefault(store.group or store.key, []).append(store)
    return causes


def _all_below(frame: Frame, store: StoreRow) -> list[str]:
    found = [store.key]
    for key in found:
        found += [each for each in frame.store_tables.topology.below[key] if each not in found]
    return found[1:]


def _in_state(frame: Frame, *healths: str | None) -> list[StoreRow]:
    return [store for store in frame.stores if store.health in healths and store.vm_keys]


def _state(stores: Sequence[StoreRow], words: str) -> str:
    """As in "md0 is degraded: sdb is faulty"."""
    names = name_some([store.name for store in stores], 2)
    detail = f": {stores[0].detail}" if stores[0].detail else ""
    return f"{names} {'is' if len(stores) == 1 else 'are'} {words}{detail}"


def _lost_members(frame: Frame, store: StoreRow) -> list[MemberRow]:
    return [member for member in frame.store_tables.members_of(store) if member.works is False]


def _evidence(frame: Frame, store: StoreRow) -> tuple[str, ...]:
    members = [each for each in _lost_members(frame, store) if each.role != SERVER and each.state]
    space = f"{pct(store.used_pct)} of its data and {pct(store.metadata_used_pct)} of its metadata"
    return (
        describe(store),
        *(f"Its {member.role} {member.name}: {member.state}" for member in members[:3]),
        *([f"{space} are used"] if store.metadata_used_pct is not None else []),
    )


def stalled(frame: Frame) -> Iterator[Symptom]:
    """A hang that devices and threads show gets the name of the store that says it has stalled."""
    found = list(hangs.stalled_storage(frame))
    sick = [
        store
        for store in _in_state(frame, STALLED)
        if store.kind not in _JUDGED_BY_HANGS and store.key not in frame.store_tables.topology.local
    ]
    for cause, stores in _by_cause(frame, sick).items():
        seen, state = _hangs_of(frame, stores, found), _state(stores, STALLED)
        found = [each for each in found if each not in seen]
        waiting = tuple(dict.fromkeys(name for each in seen for name in each.victims))
        facts = [fact for each in seen[:1] for fact in each.evidence if fact != hangs.NO_DEVICE]
        if names := waiting or users_of(frame, stores):
            yield Symptom(
                kind="disk-stalled",
                cause=f"{STALLED} {cause}",
                severity=CRITICAL,
                harm=1,
                victims=names,
                culprit=None,
                summary=f"The storage of {names[0]} hangs. {state}.{others(names)}",
                evidence=(*_evidence(frame, stores[0]), *facts),
            ).advised(advice.inspect(stores[0]))
    yield from found


def _hangs_of(frame: Frame, stores: Sequence[StoreRow], found: Sequence[Symptom]) -> list[Symptom]:
    """Those of the symptoms that concern a device, a filesystem or the VMs of these stores."""
    users = frame.store_tables.topology.users
    disks = {disk for store in stores for disk in users[store.key].disks}
    rows = [row for row in frame.vm_storage if row.key in disks]
    causes = {f"device {name}" for row in rows for name in row.device_names}
    causes |= {f"volume {row.volume}" for row in rows}
    keys = {key for key, _ in disks}
    return [
        each
        for each in found
        if each.cause in causes
        or (each.cause.startswith(hangs.BLOCKED) and keys.issuperset(each.victim_keys))
    ]


def _may_hide(frame: Frame, store: StoreRow) -> bool:
    """NBD has no keepalives, so the times of its connections show every request that waits."""
    if store.health == STALLED:
        return False
    members = frame.store_tables.members_of(store)
    return store.kind != "nbd" or not any(each.silent_s is not None for each in members)


def stuck_in_qemu(frame: Frame) -> Iterator[Symptom]:
    """A server that answers keepalives while it holds requests looks healthy, and QEMU does not
    count the requests in flight. The only sign is that its busy VMs stop at the same moment."""
    now_ns, network = frame.sample.time_ns, frame.store_tables.topology.network
    stopped = {
        vm.key: vm
        for vm in (frame.vms if network else ())
        if vm.io_stopped_ns and now_ns - vm.io_stopped_ns >= SILENT_NS and vm.state == "running"
    }
    for store in (s for s in frame.stores if stopped and s.key in network and _may_hide(frame, s)):
        vms = [stopped[key] for key in store.vm_keys if key in stopped]
        last_ns = max((vm.io_stopped_ns or 0 for vm in vms), default=0)
        names = tuple(vm.name for vm in vms if last_ns - (vm.io_stopped_ns or 0) <= TOGETHER_NS)
        if len(names) > 1 and store.ios_per_s == 0 and not store.flushes_per_s:
            since = format_duration((now_ns - last_ns) / 1e9)
            yield Symptom(
                kind="disk-stalled",
                cause=f"{STALLED} {store.group or store.key}",
                severity=WARNING,
                harm=1,
                victims=names,
                culprit=None,
                summary=f"The requests of {names[0]} seem stuck in QEMU: {len(names)} busy VMs on "
                f"{store.name} stopped at the same moment, and none has completed one for {since}.",
                evidence=(describe(store), "Unknown: QEMU does not count the requests in flight"),
            ).advised(advice.inspect(store))


def _logged_as_full(frame: Frame) -> list[StoreRow]:
    """The thin pools whose status cannot be read, and whose last change of mode was to full."""
    if not (unknown := [store for store in _in_state(frame, None) if store.kind == "thin"]):
        return []
    modes = [row for row in frame.kernel_messages.rows() if row.kind in (POOL_FULL, POOL_OK)]
    last = {key: row for row in reversed(modes) for key in row.store_keys}
    return [
        replace(store, health=FULL, detail="the kernel has logged that it is out of data space")
        for store in unknown
        if "out-of-data-space" in (last[store.key].text if store.key in last else "")
    ]


def unusable(frame: Frame) -> Iterator[Symptom]:
    """A filesystem that is full or read-only harms only some of its images, and has other rules."""
    sick = [
        store
        for store in _in_state(frame, FAILED, FULL, READ_ONLY)
        if store.health == FAILED or store.kind in POOLS
    ]
    for cause, stores in _by_cause(frame, sick + _logged_as_full(frame)).items():
        if not (names := users_of(frame, stores)):
            continue
        first = stores[0]
        lacks_metadata = (first.metadata_used_pct or 0) >= 100
        is_full = first.health == FULL or lacks_metadata
        state = _state(stores, "full" if is_full else first.health or "")
        paused = [vm.name for vm in frame.vms if vm.name in names and vm.state == "io-error"]
        facts = [f"Paused, and to be resumed afterwards: {name_some(paused)}"] if paused else []
        yield Symptom(
            kind="disk-full" if is_full else "disk-failed",
            cause=f"unusable {cause}",
            severity=CRITICAL,
            harm=1,
            victims=names,
            culprit=None,
            summary=f"{names[0]} cannot {'use' if first.health == FAILED else 'write to'} its disk. {state}.{others(names)}",
            evidence=(*_evidence(frame, first), *facts),
        ).advised(advice.make_room(first, lacks_metadata) if is_full else advice.inspect(first))


def degraded(frame: Frame) -> Iterator[Symptom]:
    """A resync or a reshape with all members present is only worth knowing."""
    for cause, stores in _by_cause(frame, _in_state(frame, DEGRADED, REBUILDING)).items():
        if not (names := users_of(frame, stores)):
            continue
        first = stores[0]
        if first.key in frame.store_tables.topology.network and not _lost_members(frame, first):
            continue  # A VM that starts or stops has no connection for a moment.
        done = "" if first.rebuilt_pct is None else f" ({pct(first.rebuilt_pct)} done)"
        is_whole = first.health == REBUILDING and (first.activity or "").startswith(_WITH_ALL)
        yield Symptom(
            kind="disk-degraded",
            cause=f"degraded {cause}",
            severity=INFO if is_whole else WARNING,
            harm=0.1,
            victims=names,
            culprit=None,
            summary=f"{_state(stores, f'{first.health}{done}')}. It holds the disks of {name_some(list(names))}.",
            evidence=_evidence(frame, first),
        ).advised(advice.inspect(first))
