"""The disks on a QEMU command line."""

import re
from dataclasses import dataclass

from vmtop.collectors.guests.options import CommandLine, Option, is_on
from vmtop.collectors.hostfs import as_text
from vmtop.sample.vms import Drive

# (guest write cache, O_DIRECT, flushes ignored)
_CACHE_FLAGS = {
    "none": (True, True, False),
    "writeback": (True, False, False),
    "writethrough": (False, False, False),
    "directsync": (False, True, False),
    "unsafe": (True, False, True),
}
_CACHE_MODES = {flags: mode for mode, flags in _CACHE_FLAGS.items()}
_PROTOCOL = re.compile(r"([a-z][a-z0-9+]*):(//)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class ConfiguredDrive:
    name: str
    aliases: frozenset[str]  # Everything that QMP may call it.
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
    devices = {each["drive"]: each for each in line.each("device") if "drive" in each}
    nodes = {each.get("node-name", ""): each for each in line.each("blockdev", implied="driver")}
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
    drive = Drive(image_name(file) if file else None, _cache_mode(option, device))
    aliases = (name, device.get("id"), option.get("node-name"), drive.file)
    return ConfiguredDrive(as_text(name), frozenset(filter(None, aliases)), drive)


def _file(option: Option, nodes: dict[str, Option]) -> str | None:
    for _ in range(len(nodes) + 1):
        for key in ("filename", "file.filename", "file.file.filename"):
            if key in option:
                return option[key]
        if option.get("file") not in nodes:
            return option.get("file")
        option = nodes[option["file"]]
    return None


def _cache_mode(option: Option, device: Option) -> str | None:
    mode = option.get("cache", "writeback")
    flags = _CACHE_FLAGS.get("none" if mode == "off" else mode)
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
    return "unsafe" if no_flush else _CACHE_MODES[writeback, direct, False]
