"""The disks on a QEMU command line."""

import re
from dataclasses import dataclass

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline.options import CommandLine, Option, is_on, parse_count
from vmtop.sample.vms import CACHE_FLAGS, Drive, IoLimits, cache_mode_of

MAX_LAYERS = 16
_LIMITS = {
    f"{prefix}{unit}": (f"{unit}-{side}", f"{unit}{short}")
    for unit in ("iops", "bps")
    for prefix, side, short in (
        ("", "total", ""),
        ("read_", "read", "_rd"),
        ("write_", "write", "_wr"),
    )
}
_FILTERS = ("throttle", "copy-on-read", "copy-before-write", "preallocate", "blkdebug")
_PROTOCOLS = ("file", "host_device", "nbd", "rbd", "iscsi", "null-co")
_PROTOCOL = re.compile(r"([a-z][a-z0-9+]*):(//)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class ConfiguredDrive:
    name: str
    aliases: frozenset[str]  # Every name that QMP may use for the drive.
    drive: Drive


def image_name(file: str) -> str:
    """The file's name without the credentials that network protocols carry in it."""
    match = _PROTOCOL.fullmatch(file)
    if match is None:
        return as_text(file)
    protocol, slashes, rest = match.groups()
    if protocol == "json":
        return "json:"
    if slashes:
        return as_text(f"{protocol}://{rest.rpartition('@')[2].partition('?')[0]}")
    return as_text(f"{protocol}:{rest.partition(':')[0]}")


def configured_drives(line: CommandLine) -> tuple[ConfiguredDrive, ...]:
    devices = {
        each["drive"]: each for each in line.each("device", implied="driver") if "drive" in each
    }
    nodes = {each.get("node-name", ""): each for each in line.each("blockdev", implied="driver")}
    nodes |= {f"object {each.get('id')}": each for each in line.each("object", implied="qom-type")}
    drives = []
    counts: dict[str, int] = {}
    short = [{"file": file} for file in line.values("hda", "hdb", "hdc", "hdd")]
    for option in line.each("drive") + short:
        bus = option.get("if", "ide")
        index = option.get("index", counts.get(bus, 0))
        counts[bus] = counts.get(bus, 0) + 1
        name = option.get("id", f"{bus}{index}")
        if bus != "pflash" and (_file(option, nodes) or option.get("media") != "cdrom"):
            drives.append(_drive(name, option, devices.get(name, {}), nodes))
    for node, option in nodes.items():
        if device := devices.get(node):
            drives.append(_drive(device.get("id", node), option, device, nodes))
    return tuple(drives)


def _drive(name: str, option: Option, device: Option, nodes: dict[str, Option]) -> ConfiguredDrive:
    file = _file(option, nodes)
    layers = _layers(option, nodes)

    def setting(*keys: str) -> str | None:
        """Returns the value from the topmost node that has one, whether named or nested."""
        found = (layer.get("file." * n + key) for layer in layers for n in range(4) for key in keys)
        return next(filter(None, found), None)

    drivers = (
        layer.get("file." * n + k)
        for layer in layers
        for n in range(3)
        for k in ("format", "driver")
    )
    format_ = next((each for each in drivers if each and each not in _FILTERS), None)
    group = nodes.get(f"object {option.get('throttle-group')}", {})
    drive = Drive(
        file=image_name(file) if file else None,
        cache_mode=_cache_mode(option, device),
        format=format_ and as_text("raw" if format_ in _PROTOCOLS else format_),
        read_only=is_on(option.get("readonly") or option.get("read-only"))
        or option.get("media") == "cdrom",
        aio=as_text(setting("aio") or "threads") if file and "://" not in file else None,
        iothread=as_text(device.get("iothread", ""))
        if "scsi" not in device.get("driver", "")
        else None,
        queues=parse_count(device.get("num-queues", "")),
        limits=_limits(option | group),
    )
    aliases = (name, device.get("id"), option.get("node-name"), drive.file)
    return ConfiguredDrive(as_text(name), frozenset(filter(None, aliases)), drive)


def _layers(option: Option, nodes: dict[str, Option]) -> list[Option]:
    layers = [option]
    while layers[-1].get("file") in nodes and len(layers) < MAX_LAYERS:
        layers.append(nodes[layers[-1]["file"]])
    return layers


def _limits(option: Option) -> IoLimits:
    limits = {}
    for name, (long, short) in _LIMITS.items():
        keys = (f"throttling.{long}", f"limits.{long}", f"x-{long}", short)
        if limit := parse_count(next((option[key] for key in keys if key in option), "")):
            limits[name] = limit
    return limits


def _file(option: Option, nodes: dict[str, Option]) -> str | None:
    layers = _layers(option, nodes)
    found = (layer.get("file." * depth + "filename") for layer in layers for depth in range(4))
    last = layers[-1].get("file")
    return next(filter(None, found), None if last in nodes else last)


def _cache_mode(option: Option, device: Option) -> str | None:
    mode = option.get("cache", "writeback")
    flags = CACHE_FLAGS.get("none" if mode == "off" else mode)
    if flags is None:
        return None
    writeback, direct, no_flush = (
        is_on(option[key]) if key in option else default
        for key, default in zip(
            ("cache.writeback", "cache.direct", "cache.no-flush"), flags, strict=True
        )
    )
    if device.get("write-cache", "auto") != "auto":
        writeback = is_on(device["write-cache"])
    return cache_mode_of(writeback, direct, no_flush)
