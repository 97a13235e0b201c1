"""Parses a domain's live XML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from vmtop.collectors.vms.cmdline.block_nodes import locate_image, tightest
from vmtop.collectors.vms.cmdline.drives import ConfiguredDrive
from vmtop.collectors.vms.cmdline.locations import Location, locate_path, locate_remote, server_at
from vmtop.collectors.vms.cmdline.options import parse_count
from vmtop.collectors.vms.cmdline.services import AGENT_PORT, address_of
from vmtop.collectors.vms.facts import ReportedNic
from vmtop.sample.vms import Drive, IoLimits, Service

_LIMITS = {
    f"{prefix}{unit}": f"{prefix or 'total_'}{word}_sec"
    for prefix in ("", "read_", "write_")
    for unit, word in (("iops", "iops"), ("bps", "bytes"))
}


class Description(NamedTuple):
    drives: dict[str, Drive]
    services: tuple[Service, ...]
    balloon_bytes: int | None
    ready: set[str]  # The disks whose mirror has caught up.
    memory_bytes: int | None = None
    nics: tuple[ReportedNic, ...] = ()
    report_period_s: int | None = None  # Of the balloon driver.


def _get(element: Element, path: str, name: str) -> str | None:
    found = element.find(path)
    return None if found is None else found.get(name)


def _pci_address(source: Element) -> str | None:
    keys = ("domain", "bus", "slot", "function")
    try:
        numbers = [int(_get(source, "address", key) or "0", 0) for key in keys]
    except ValueError:
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*numbers)


def _locate_network(source: Element) -> Location:
    protocol, name = source.get("protocol", ""), source.get("name", "")
    hosts = source.findall("host")
    servers = [server_at(h.get("name"), h.get("port"), h.get("socket")) for h in hosts]
    if protocol == "iscsi" and any(host.get("transport") == "iser" for host in hosts):
        protocol = "iser"
    snapshot = _get(source, "snapshot", "name")
    return locate_path(protocol, servers, f"{name}@{snapshot}" if snapshot else name)


def _locate(holder: Element) -> Location:
    """For a disk or a backing store."""
    source, kind = holder.find("source"), holder.get("type")
    if source is None:
        return Location()
    if source.get("protocol"):
        return _locate_network(source)
    if kind == "nvme":
        return locate_remote("nvme", (), _pci_address(source), source.get("namespace"))
    if kind == "vhostuser":
        return locate_remote("vhost-user", [server_at(None, socket=source.get("path"))])
    if kind == "vhostvdpa":
        return locate_remote("vdpa", (), source.get("dev"))
    if directory := source.get("dir"):
        return Location(f"fat:{directory}")
    if volume := source.get("volume"):  # An iSCSI volume, unit:0:0:1, would read as a protocol.
        return Location(f"{source.get('pool')}/{volume}" if ":" in volume else volume, is_file=True)
    return locate_image(source.get("file") or source.get("dev") or "")


def _limits(tuning: Element) -> IoLimits:
    limits = {name: parse_count(tuning.findtext(tag) or "") for name, tag in _LIMITS.items()}
    return {name: limit for name, limit in limits.items() if limit}


def _throttles(disk: Element, domain: Element) -> list[Element]:
    names = {each.get("group") for each in disk.iterfind("throttlefilters/throttlefilter")}
    groups = domain.iterfind("throttlegroups/throttlegroup")
    return disk.findall("iotune") + [g for g in groups if g.findtext("group_name") in names]


def _iothread(disk: Element, domain: Element) -> str | None:
    device: Element | None = disk
    if _get(disk, "target", "bus") == "scsi":  # Its controller's thread serves it.
        index = _get(disk, "address", "controller")
        controllers = domain.iterfind("devices/controller[@type='scsi']")
        device = next((each for each in controllers if index and each.get("index") == index), None)
    if device is None:
        return None
    ids = [each.get("id") for each in device.iterfind("driver/iothreads/iothread")]
    return ", ".join(f"iothread{n}" for n in ids or [_get(device, "driver", "iothread")] if n)


def _cache_mode(disk: Element) -> str:
    mode = _get(disk, "driver", "cache") or "default"
    if mode != "default":
        return mode
    is_shared = disk.find("shareable") is not None and disk.find("readonly") is None
    return "none" if is_shared else "writeback"


def _format(disk: Element) -> str | None:
    """As QEMU names it, which opens an encrypted raw image with its luks driver."""
    format_ = _get(disk, "driver", "type")
    found = disk.findall("source/encryption") + disk.findall("encryption")
    is_luks = any(e.get("format") == "luks" and e.get("engine") != "librbd" for e in found)
    return {"raw": "luks" if is_luks else "raw", "fat": "raw"}.get(format_ or "", format_)


def _drive(disk: Element, domain: Element, snapshots: tuple[str, ...]) -> Drive:
    location, queues = _locate(disk), parse_count(_get(disk, "driver", "queues") or "")
    if disk.get("type") == "vhostuser":  # Another process serves it, with settings of its own.
        return Drive(location.file, queues=queues, remote=location.remote)
    backing = (
        _locate(each).file
        for top in disk.iterfind("backingStore")
        for each in top.iter("backingStore")
    )
    format_, throttles = _format(disk), _throttles(disk, domain)
    read_only = disk.find("readonly") is not None or disk.get("device") == "cdrom"
    return Drive(
        file=location.file,
        cache_mode=_cache_mode(disk),
        format=format_,
        read_only=read_only,
        aio=_get(disk, "driver", "io") or "threads" if location.is_file else None,
        iothread=_iothread(disk, domain),
        queues=queues,
        limits=tightest(map(_limits, throttles)),
        backing=tuple(filter(None, backing)),
        snapshots=snapshots if format_ == "qcow2" and not read_only else (),
        remote=location.remote,
        throttle_group=next(filter(None, (t.findtext("group_name") for t in throttles)), None),
        limits_are_current=True,
    )


def _with_volume(drive: Drive, disk: Element, configured: Sequence[ConfiguredDrive]) -> Drive:
    """The XML of a pool's volume has no path. libvirt names the image's nodes after its index."""
    if disk.get("type") != "volume":
        return drive
    prefix = f"libvirt-{_get(disk, 'source', 'index')}-"
    for each in (c.drive for c in configured if (c.image_node or "").startswith(prefix)):
        return replace(drive, file=each.file, remote=each.remote, format=each.format, aio=each.aio)
    return drive


def _memory_bytes(domain: Element) -> int | None:
    """<memory> counts every memory device at its full size. A live domain's sizes are in KiB."""
    total = parse_count(domain.findtext("memory") or "")
    if total is None:
        return None
    for device in domain.iterfind("devices/memory"):
        if device.get("model") != "dimm":  # The others are no RAM, but for virtio-mem's <current>.
            total -= parse_count(device.findtext("target/size") or "") or 0
            total += parse_count(device.findtext("target/current") or "") or 0
    return total << 10 if 0 < total < 2**53 else None


def _nics(domain: Element) -> Iterator[ReportedNic]:
    for nic in domain.iterfind("devices/interface"):
        if (link := _get(nic, "target", "dev")) and (mac := _get(nic, "mac", "address")):
            bridge, state = _get(nic, "source", "bridge"), _get(nic, "link", "state")
            yield ReportedNic(mac.lower(), link, None, bridge, state == "down")


def _services(domain: Element) -> Iterator[Service]:
    for target in domain.iterfind(f"devices/channel/target[@name='{AGENT_PORT}']"):
        yield Service("agent", connected=target.get("state") == "connected")
    for share in domain.iterfind("devices/filesystem"):
        kind = "virtiofs" if _get(share, "driver", "type") == "virtiofs" else "9p"
        yield Service(kind, _get(share, "target", "dir"), _get(share, "source", "dir"))
    for display in domain.iterfind("devices/graphics"):
        kind, address = display.get("type", ""), address_of(display.get("listen", ""))
        if path := display.get("socket") or _get(display, "listen", "socket"):
            yield Service(kind, path=path)
        for key in ("port", "tlsPort", "websocket"):
            if port := parse_count(display.get(key, "")):
                yield Service(
                    "websocket" if key == "websocket" else kind, address=address, port=port
                )


def describe(
    xml: bytes, snapshots: list[str], configured: Sequence[ConfiguredDrive] = ()
) -> Description:
    domain = ElementTree.fromstring(xml)
    loaded = (disk for disk in domain.iterfind("devices/disk") if _locate(disk).file)
    disks = {_get(disk, "target", "dev") or "": disk for disk in loaded}
    has_balloon = _get(domain, "devices/memballoon", "model") not in (None, "none")
    return Description(
        {
            name: _with_volume(_drive(disk, domain, tuple(snapshots)), disk, configured)
            for name, disk in disks.items()
        },
        tuple(_services(domain)),
        parse_count(f"{domain.findtext('currentMemory')}k") if has_balloon else None,
        {name for name, disk in disks.items() if _get(disk, "mirror", "ready") == "yes"},
        _memory_bytes(domain),
        tuple(_nics(domain)),
        parse_count(_get(domain, "devices/memballoon/stats", "period") or ""),
    )
