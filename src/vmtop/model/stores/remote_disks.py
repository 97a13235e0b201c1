"""LUNs, NVMe-oF namespaces, Ceph pools and NBD devices that the kernel has attached."""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from vmtop.formatting import name_some
from vmtop.model.counters import growth, per, total
from vmtop.model.spans import Span, Spans
from vmtop.model.stores.exports import address_of, has_answered
from vmtop.model.stores.local import Devices
from vmtop.model.stores.store import DEGRADED, FAILED, HEALTHY, STALLED, Member, Store
from vmtop.sample.remote_stores import (
    PORTALS,
    REMOTE_DISKS,
    DiskPath,
    Portals,
    RemoteDisk,
    RemoteDisks,
)
from vmtop.sample.vms import Server

_UP = {"LOGGED_IN", "Online", "Marginal", "live", "running"}
_NO_ACCESS = {"unavailable", "offline", "inaccessible", "persistent-loss"}
# A path in one of these states takes no I/O, and has not failed.
_RESERVE = {"standby", "transitioning", "change"}
# The kernel fails requests on a path in one of these states. On any other, it holds them.
_GIVEN_UP = {"transport-offline", "offline", "deleted", "cancel", "FREE", "Not Present", "Deleted"}
_GIVEN_UP |= {"dead", "deleting", "deleting (no IO)"}
_PATH = Member("path", "")


def find_disk_stores(spans: Spans, devices: Devices) -> Iterator[Store]:
    if (span := spans.of(REMOTE_DISKS)) is None:
        return
    portals = portal_members(spans.of(PORTALS))
    by_key: dict[str, list[RemoteDisk]] = {}
    for disk in span.after.disks.values():
        by_key.setdefault(_key(disk), []).append(disk)
    for key, disks in by_key.items():
        names = tuple(device for disk in disks for device in disk.devices)
        store = Store(key, disks[0].protocol, _name(disks[0]), names)
        if disks[0].paths:
            store = _with_paths(store, disks[0], span, devices, portals)
        else:
            store = _with_images(store, disks, span.time_ns, devices)
        # The head of an NVMe namespace counts I/O only in later kernels. Its paths always do.
        counted = [path.device for path in disks[0].paths] or names
        yield devices.with_io(store, counted)


def _key(disk: RemoteDisk) -> str:
    if disk.protocol == "rbd":
        return f"rbd:{disk.id or ''}/{_name(disk)}"
    if disk.id:
        return f"{disk.protocol}:{disk.id}"
    if disk.target and disk.unit is not None:
        return f"{disk.protocol}:{disk.target}/{disk.unit}"
    return f"{disk.protocol}:{''.join(disk.devices[:1])}"


def _name(disk: RemoteDisk) -> str:
    if not disk.target:
        device = "".join(disk.devices[:1])
        return f"{device} ({disk.image})" if disk.image else device
    unit = "ns" if disk.protocol == "nvme-of" else "lun"
    return disk.target if disk.unit is None else f"{disk.target} {unit} {disk.unit}"


def _with_paths(
    store: Store,
    disk: RemoteDisk,
    span: Span[RemoteDisks],
    devices: Devices,
    portals: dict[Server | None, Member],
) -> Store:
    members = tuple(
        _path_member(path, devices.stall(path.device), portals.get(path.server, _PATH))
        for path in disk.paths
    )
    health, detail = _health_of_paths(disk.paths, members, devices)
    before = span.before.disks.get("".join(disk.devices[:1])) if span.before else None
    old = {path.device: path for path in before.paths} if before else {}
    pairs = [(old.get(path.device) or DiskPath("", ""), path) for path in disk.paths]
    retransmits = {each.address: each.retransmits_per_s for each in members if each.connections}
    return replace(
        store,
        members=members,
        health=health,
        detail=detail,
        size_bytes=disk.size_bytes,
        rtt_ms=max((each.rtt_ms for each in members if each.rtt_ms is not None), default=None),
        retransmits_per_s=total(retransmits.values()) if retransmits else None,
        group=disk.target and f"{disk.protocol}:{disk.target}",
        errors_per_s=per(total(growth(a.errors, b.errors) for a, b in pairs), span.seconds),
        timeouts_per_s=per(total(growth(a.timeouts, b.timeouts) for a, b in pairs), span.seconds),
    )


def portal_members(span: Span[Portals] | None) -> dict[Server | None, Member]:
    """The figures that all paths through each portal share."""
    if span is None:
        return {}
    before = {old.server: old.retransmits for old in span.before.portals} if span.before else {}
    return {
        new.server: replace(
            _PATH,
            connections=new.connections,
            rtt_ms=new.rtt_us / 1000,
            retransmits_per_s=per(growth(before.get(new.server), new.retransmits), span.seconds),
        )
        for new in span.after.portals
    }


@functools.lru_cache(maxsize=8192)
def _path_member(path: DiskPath, stall: str | None, portal: Member) -> Member:
    link = [state for state in (path.state, path.device_state) if state]
    works = all(state in _UP for state in link) if link else None
    return replace(
        portal,
        name=path.name,
        state=", ".join(filter(None, (*link, path.access_state))) or None,
        works=False if stall or path.access_state in _NO_ACCESS else works,
        device=path.device,
        address=address_of(path.server) or path.port_name,
    )


def _health_of_paths(
    paths: Sequence[DiskPath], members: Sequence[Member], devices: Devices
) -> tuple[str | None, str | None]:
    pairs = list(zip(paths, members, strict=True))
    reasons = [
        devices.stall(path.device) or f"{member.address or member.name} is {member.state}"
        for path, member in pairs
        if member.works is False
    ]
    if not reasons and any(member.works is None for member in members):
        return None, "sysfs does not give the state of every path"
    if all(member.works is False or path.access_state in _RESERVE for path, member in pairs):
        if not reasons:  # Multipath activates a standby path when it has I/O for it.
            return None, "no path is active"
        failed = all({path.state, path.device_state} & _GIVEN_UP for path in paths)
        return FAILED if failed else STALLED, name_some(reasons, 2)
    if reasons:
        return DEGRADED, f"{len(reasons)} of {len(paths)} paths down: {name_some(reasons, 2)}"
    return HEALTHY, None


def _with_images(store: Store, disks: list[RemoteDisk], now_ns: int, devices: Devices) -> Store:
    """rbd and NBD have no state. Only their requests show whether the server answers."""
    stalls, members = [], []
    for disk in disks:
        device = "".join(disk.devices[:1])
        is_busy = device in devices.rows and bool(devices.rows[device].ios_per_s)
        works = is_busy or has_answered(disk.completed_ns, now_ns) or None
        if stall := devices.stall(device):
            stalls.append(stall)
        members.append(
            Member("image", disk.image or device, None, False if stall else works, device)
        )
    if stalls:
        store = replace(store, health=STALLED, detail=name_some(stalls, 2))
    elif any(member.works for member in members):
        store = replace(store, health=HEALTHY)
    else:
        store = replace(
            store, detail="no request has completed lately, so nothing shows its health"
        )
    if store.kind != "rbd":
        return replace(store, size_bytes=disks[0].size_bytes)
    monitors = dict.fromkeys(filter(None, (address_of(m) for d in disks for m in d.monitors)))
    members += [Member("server", address, address=address) for address in monitors]
    return replace(store, members=tuple(members), group=disks[0].id and f"rbd:{disks[0].id}")
