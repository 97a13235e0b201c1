"""Where a VM disk's requests spend their time. A layer's time is its span minus the next inner
span."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from vmtop.model.counters import per
from vmtop.model.spans import Spans
from vmtop.model.storage.disk_users import DiskUserRow
from vmtop.model.storage.disks import DiskRow
from vmtop.model.storage.drives import DriveRow, known_drives
from vmtop.model.storage.images import find_image
from vmtop.model.stores.local import IN_MEMORY
from vmtop.model.stores.network_disks import NULL
from vmtop.model.stores.rows import StoreRow
from vmtop.model.stores.tables import StoreTables
from vmtop.sample.disks import DISKSTATS
from vmtop.sample.layers import LAYERS, Layers, Step
from vmtop.sample.vms import Image, Vm

SWITCH, WAKE, QEMU, QUEUE, DEVICE = "switch", "wake", "qemu", "queue", "device"
STORE, UNATTRIBUTED = "store", "unattributed"
_NOISE = 0.005  # A smaller share of unattributed time is rounding error.


class Nested(NamedTuple):
    """A measured span, and the name of the layer between it and the next inner span."""

    layer: str
    mean_us: float
    source: str = ""


class LayerRow(Struct, gc=False):
    key: tuple[str, str, str]
    vm: str
    disk: str
    layer: str
    mean_us: float
    share_pct: float
    source: str | None
    store: str | None = None


def peel(spans: Sequence[Nested]) -> list[tuple[Nested, float]]:
    """Each layer's own time and its share in percent, from the outermost span inwards."""
    layers, whole_us, left_us = [], spans[0].mean_us, spans[0].mean_us
    for span, inner_us in zip(spans, [*(span.mean_us for span in spans[1:]), 0], strict=True):
        own_us = max(left_us - inner_us, 0)  # Means of different sources may overlap a little.
        layers.append((span._replace(mean_us=own_us), 100 * own_us / whole_us))
        left_us -= own_us
    return layers


def derive_layers(
    vms: dict[str, Vm],
    drives: Sequence[DriveRow],
    disks: Sequence[DiskRow],
    users: Sequence[DiskUserRow],
    stores: StoreTables,
    spans: Spans,
) -> list[LayerRow]:
    stats, fine = spans.of(DISKSTATS), spans.of(LAYERS)
    by_name, by_key = {disk.name: disk for disk in disks}, {user.key: user for user in users}
    names = {disk.number: name for name, disk in stats.after.devices.items()} if stats else {}
    busy: dict[tuple[str, Image | None], list[DriveRow]] = {}
    for drive in drives:
        if (drive.ios_per_s or drive.flushes_per_s) and not drive.is_from_host:
            image = find_image(vms[drive.key[0]], drive.file)
            busy.setdefault(
                (drive.key[0], image and Image(image.device, None, image.filesystem)), []
            ).append(drive)
    rows = []
    for (key, image), sharing in busy.items():
        top = by_name.get(names.get(image.device or "", "")) if image else None
        for drive in sharing:
            source = spans.monitors[key].source
            store = next(iter(stores.under(drive.key)), None)
            if (image and image.filesystem in IN_MEMORY) or (store and store.kind in NULL):
                inner: list[Nested] | None = []
            elif top:
                traced = spans.block_trace is not None
                inner = _host(key, drive, sharing, top, by_name, by_key, traced)
            else:
                inner = _server(store) if store and drive.is_direct and image else None
            nested = _qemu(_mean_us(drive), source, inner)
            if inner is None and store and not image and not _is_limited(drive, vms[key], spans):
                nested = [Nested(STORE, _mean_us(drive), source)]
            if fine and fine.after.vm == key and fine.before:
                nested = _with_fine_layers(nested, fine.before, fine.after)
            rows += _rows(drive, nested, store.name if store else None)
    return rows


def _requests_per_s(drive: DriveRow) -> float:
    return (drive.ios_per_s or 0) + (drive.flushes_per_s or 0)


def _mean_us(drive: DriveRow) -> float:
    spent_ms = (drive.await_ms or 0) * (drive.ios_per_s or 0)
    spent_ms += (drive.flush_await_ms or 0) * (drive.flushes_per_s or 0)
    return 1000 * spent_ms / _requests_per_s(drive)


def _qemu(mean_us: float, source: str, inner: list[Nested] | None) -> list[Nested]:
    """QEMU's span. Its own time is unknown unless the host's span is known."""
    return (
        [Nested(UNATTRIBUTED, mean_us)]
        if inner is None
        else [Nested(QEMU, mean_us, source), *inner]
    )


def _is_limited(drive: DriveRow, vm: Vm, spans: Spans) -> bool:
    """QEMU's counters include the time for which it throttles a request."""
    setup = known_drives(vm, spans.monitor_of(drive.key[0])).get(drive.name)
    return bool(setup and setup.limits)


def _server(store: StoreRow) -> list[Nested] | None:
    """The spans of a network filesystem, from its client's counters for all users."""
    if store.own_await_ms is None or store.below:  # A local pool's await is that of its disks.
        return None
    whole_us = 1000 * store.own_await_ms
    if store.queue_ms is None:
        return [Nested(STORE, whole_us, store.kind)]
    sent_us = max(whole_us - 1000 * store.queue_ms, 0)
    return [Nested(QUEUE, whole_us, store.kind), Nested(STORE, sent_us, store.kind)]


def _first_with_requests(top: DiskRow, disks: dict[str, DiskRow]) -> list[DiskRow]:
    """The topmost devices that have requests. Partitions, md and most dm devices only pass I/O
    on."""
    pending, seen, found = [top], {top.name}, []
    while pending:
        disk = pending.pop()
        if disk.kind in ("disk", "loop") or disk.sampled is not None:
            found.append(disk)
            continue
        below = [
            disks[name] for name in (disk.below or "").split(",") if name in disks.keys() - seen
        ]
        seen.update(each.name for each in below)
        pending += below
    return found


def _host(
    key: str,
    drive: DriveRow,
    sharing: list[DriveRow],
    top: DiskRow,
    disks: dict[str, DiskRow],
    users: dict[tuple[str, str], DiskUserRow],
    traced: bool,
) -> list[Nested] | None:
    """The host's spans for a guest request, which may cause no host request or several.

    Whether several ran in parallel or in sequence is unknown, so the time between the mean of one
    and the sum of all is unattributed.
    """
    devices = _first_with_requests(top, disks)
    own = [(users[key, d.name], d) for d in devices if (key, d.name) in users]
    direct, sampled = drive.is_direct, any(disk.sampled for disk in devices)
    seen_per_s = sum(user.ios_per_s for user, _ in own)
    if not own or (sampled and not seen_per_s):
        if direct and top.await_ms is not None:
            return [Nested(DEVICE, top.await_ms * 1000, "diskstats")]
        return [] if traced and not (direct or sampled) else None  # The page cache served them.
    # A sample may miss this VM's requests, but every direct request reaches the host's device.
    direct_per_s = sum(each.ios_per_s or 0 for each in sharing if each.is_direct)
    scale = max(direct_per_s / seen_per_s, 1) if sampled else 1
    guest_per_s = sum(map(_requests_per_s, sharing))
    host_per_s = max(scale * seen_per_s, guest_per_s)
    queue_us = 1000 * scale * sum((user.queue_ms or 0) * user.ios_per_s for user, _ in own)
    device_us = 1000 * scale * sum((user.device_ms or 0) * user.ios_per_s for user, _ in own)
    asked_per_s = sum(each.flushes_per_s or 0 for each in sharing)
    flush_us = 1000 * sum(
        (disk.flush_await_ms or 0)
        * (asked_per_s if user.flushes_per_s is None else user.flushes_per_s)
        for user, disk in own
    )
    inside_us, source = device_us / host_per_s + flush_us / guest_per_s, own[0][0].source
    return [
        Nested(UNATTRIBUTED, (queue_us + device_us + flush_us) / guest_per_s),
        Nested(QUEUE, inside_us + queue_us / host_per_s, source),
        Nested(DEVICE, inside_us, source),
    ]


def _with_fine_layers(nested: list[Nested], before: Layers, after: Layers) -> list[Nested]:
    """Adds the layers that are timed on request. They are means over all of the VM's disks."""
    old = before.steps if before.began_ns == after.began_ns else {}
    steps = {
        name: Step(step.count - was.count, step.total_ns - was.total_ns)
        for name, step in after.steps.items()
        if step.count > (was := old.get(name, Step(0, 0))).count and step.total_ns >= was.total_ns
    }
    means = {name: step.total_ns / step.count / 1000 for name, step in steps.items()}
    # A vCPU that is in its guest takes the interrupt without a kvm_entry.
    if "to_guest" in steps and "signal" in steps:
        means["to_guest"] = per(steps["to_guest"].total_ns, steps["signal"].count, 1e-3) or 0
    for layer, names, source in (
        (QEMU, ("submit", "complete"), "uprobes"),
        (WAKE, ("wake", "signal"), "uprobes"),
        (SWITCH, ("to_kvm", "to_guest"), "kvm tracepoints"),
    ):
        if found := [means[name] for name in names if name in means]:
            outer = Nested(layer, nested[0].mean_us + sum(found), source)
            if nested[0].layer == layer:
                outer, nested = outer._replace(source=f"{nested[0].source}, {source}"), nested[1:]
            nested = [outer, *nested]
    return nested


def _rows(drive: DriveRow, nested: list[Nested], store: str | None) -> list[LayerRow]:
    if nested[0].mean_us <= 0:
        return []
    rows = [
        LayerRow(
            (*drive.key, layer), drive.vm, drive.name, layer, mean_us, share, source or None, store
        )
        for (layer, mean_us, source), share in peel(nested)
        if layer != UNATTRIBUTED or share > 100 * _NOISE
    ]
    return sorted(rows, key=lambda row: row.layer == UNATTRIBUTED)
