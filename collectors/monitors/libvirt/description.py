"""Parses a domain's live XML."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from vmtop.collectors.vms.cmdline.drives import image_name
from vmtop.collectors.vms.cmdline.options import parse_count
from vmtop.collectors.vms.cmdline.services import AGENT_PORT, address_of
from vmtop.sample.vms import Drive, Service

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


def _get(element: Element, path: str, name: str) -> str | None:
    found = element.find(path)
    return None if found is None else found.get(name)


def _file(holder: Element) -> str | None:
    names = (_get(holder, "source", key) for key in ("file", "dev", "name", "volume"))
    file, protocol = next(filter(None, names), None), _get(holder, "source", "protocol")
    return file and image_name(f"{protocol}:{file}" if protocol else file)


def _drive(disk: Element, snapshots: tuple[str, ...]) -> Drive:
    mode, format_ = _get(disk, "driver", "cache") or "default", _get(disk, "driver", "type")
    backing = (
        _file(each) for top in disk.iterfind("backingStore") for each in top.iter("backingStore")
    )
    limits = {
        name: parse_count(disk.findtext(f"iotune/{tag}") or "") for name, tag in _LIMITS.items()
    }
    iothread, read_only = _get(disk, "driver", "iothread"), disk.find("readonly") is not None
    return Drive(
        file=_file(disk),
        cache_mode="writeback" if mode == "default" else mode,
        format=format_,
        read_only=read_only,
        aio=_get(disk, "driver", "io") or (None if disk.get("type") == "network" else "threads"),
        iothread=f"iothread{iothread}"
        if iothread
        else None
        if _get(disk, "target", "bus") == "scsi"
        else "",
        queues=parse_count(_get(disk, "driver", "queues") or ""),
        limits={name: limit for name, limit in limits.items() if limit},
        backing=tuple(filter(None, backing)),
        snapshots=snapshots if format_ == "qcow2" and not read_only else (),
    )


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


def describe(xml: bytes, snapshots: list[str]) -> Description:
    domain = ElementTree.fromstring(xml)
    disks = {_get(d, "target", "dev") or "": d for d in domain.iterfind("devices/disk") if _file(d)}
    has_balloon = _get(domain, "devices/memballoon", "model") not in (None, "none")
    return Description(
        {name: _drive(disk, tuple(snapshots)) for name, disk in disks.items()},
        tuple(_services(domain)),
        parse_count(f"{domain.findtext('currentMemory')}k") if has_balloon else None,
        {name for name, disk in disks.items() if _get(disk, "mirror", "ready") == "yes"},
    )
