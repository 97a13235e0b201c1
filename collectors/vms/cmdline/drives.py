"""The disks on a QEMU command line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline import block_nodes
from vmtop.collectors.vms.cmdline.locations import locate, locate_remote, server_at
from vmtop.collectors.vms.cmdline.options import CommandLine, Option, is_on, parse_count
from vmtop.sample.vms import CACHE_FLAGS, Drive, IoLimits, cache_mode_of

# Devices and buses that keep firmware or its settings in a drive.
_FIRMWARE = re.compile(r"pflash|^mtd$|nvram|eeprom|pnor|efuse|bbram")
_SHORT_FLAGS: dict[str, Option] = {
    **{f"hd{letter}": {"index": str(index)} for index, letter in enumerate("abcd")},
    **{f"fd{letter}": {"if": "floppy", "index": str(index)} for index, letter in enumerate("ab")},
    "cdrom": {"index": "2", "media": "cdrom"},
    "sd": {"if": "sd"},
    "pflash": {"if": "pflash"},
}


@dataclass(frozen=True)
class ConfiguredDrive:
    name: str
    aliases: frozenset[str]  # Every name that QMP may use for the drive.
    drive: Drive
    throttle_groups: tuple[str, ...] = ()  # The ids of the objects that hold its limits.
    own_limits: IoLimits = field(default_factory=dict)  # Those that are in no such object.
    image_node: str | None = None


class Drives:
    def __init__(self, line: CommandLine, machine: Option) -> None:
        self._line, self._machine = line, machine
        self._devices = line.each("device", implied="driver")
        self._devices_by_id = line.by_id("device", implied="driver")
        self._objects = line.by_id("object", implied="qom-type")
        blockdevs = line.each("blockdev", implied="driver")
        self._nodes = {each.get("node-name", ""): each for each in blockdevs}
        self._scsi_controllers = [
            each
            for each in self._devices
            if re.match(r"virtio-scsi|lsi|megasas|pvscsi|mptsas", each.get("driver", ""))
        ]
        self._firmware = self._firmware_drives()

    def flash_files(self) -> Iterator[str]:
        tops = [option for name, _, option in self._drive_options() if name in self._firmware]
        tops += [node for name, node in self._nodes.items() if name in self._firmware]
        files = (locate(block_nodes.layers_of(top, self._nodes)[-1]).file for top in tops)
        return filter(None, files)

    def disks(self) -> Iterator[ConfiguredDrive]:
        by_drive = {each["drive"]: each for each in self._devices if "drive" in each}
        for name, alias, option in self._drive_options():
            if name not in self._firmware:
                disk = self._disk(name, option, by_drive.get(name, {}), alias)
                if disk.drive.file or option.get("media") != "cdrom":
                    yield disk
        chardevs = self._line.by_id("chardev", implied="backend")
        for number, device in enumerate(self._devices):
            node = device.get("drive")
            if node in self._nodes and node not in self._firmware:
                yield self._disk(device.get("id", node), self._nodes[node], device)
            elif device.get("driver", "").startswith("vhost-user-blk"):
                chardev = chardevs.get(device.get("chardev", ""), {})
                yield _vhost_user_disk(device.get("id", f"vhost-user{number}"), device, chardev)

    def _firmware_drives(self) -> set[str]:
        users = [(d.get("driver", ""), d.get("drive", "")) for d in self._devices]
        users += [(option.get("if", ""), name) for name, _, option in self._drive_options()]
        users += self._machine.items()
        users += self._line.merged("global").items()
        return {drive for user, drive in users if _FIRMWARE.search(user)}

    def _drive_options(self) -> Iterator[tuple[str, str | None, Option]]:
        """Yields each -drive with its name, and with QEMU's name for it if that differs."""
        short = [
            {"file": file, **option}
            for flag, option in _SHORT_FLAGS.items()
            for file in self._line.values(flag)
        ]
        taken: dict[str, set[int]] = {}
        options = self._line.each("drive") + short
        for option in options:
            if (index := parse_count(option.get("index", ""))) is not None:
                taken.setdefault(option.get("if", "ide"), set()).add(index)
        free: dict[str, int] = {}
        for option in options:
            bus, index = option.get("if", "ide"), parse_count(option.get("index", ""))
            if index is None:
                index = free.get(bus, 0)
                while index in taken.get(bus, ()):
                    index += 1
                free[bus] = index + 1
            yield option.get("id", f"{bus}{index}"), self._qemu_name(option, index), option

    def _qemu_name(self, option: Option, index: int) -> str | None:
        """QEMU names a drive without an id after its place on the machine's default bus."""
        machine = self._machine.get("type", "")
        bus = option.get("if", "virtio" if machine.startswith(("virt", "s390")) else "ide")
        if "id" in option or bus not in ("ide", "virtio"):
            return None
        if bus == "virtio":
            return f"virtio{option.get('unit', index)}"
        number, unit = divmod(index, 1 if "q35" in machine else 2)
        medium = "cd" if option.get("media") == "cdrom" else "hd"
        if "bus" in option or "unit" in option:
            return f"ide{option.get('bus', 0)}-{medium}{option.get('unit', 0)}"
        return f"ide{number}-{medium}{unit}"

    def _disk(
        self, name: str, top: Option, device: Option, alias: str | None = None
    ) -> ConfiguredDrive:
        layers = block_nodes.layers_of(top, self._nodes)
        location, groups = locate(layers[-1]), block_nodes.throttle_groups_of(layers)
        throttles = [top, *(self._objects.get(group, {}) for group in groups)]
        aio = block_nodes.lowest_setting(layers, "aio") or "threads"
        legacy_group = top.get("throttling.group") or top.get("group", "")
        drive = Drive(
            file=location.file,
            cache_mode=_cache_mode(layers, device),
            format=block_nodes.format_of(layers),
            read_only=any(is_on(each.get("readonly") or each.get("read-only")) for each in layers)
            or top.get("media") == "cdrom"
            or device.get("driver") in ("ide-cd", "scsi-cd"),
            aio=as_text(aio) if location.is_file else None,
            iothread=self._iothread(device),
            queues=parse_count(device.get("num-queues", "")),
            limits=block_nodes.tightest(map(block_nodes.limits_of, throttles)),
            remote=location.remote,
            throttle_group=as_text(groups[0] if groups else legacy_group) or None,
        )
        aliases = (name, alias, device.get("id"), top.get("node-name"), drive.file)
        return ConfiguredDrive(
            as_text(name),
            frozenset(filter(None, aliases)),
            drive,
            throttle_groups=groups,
            own_limits=block_nodes.limits_of(top),
            image_node=block_nodes.image_node_of(layers),
        )

    def _iothread(self, device: Option) -> str | None:
        if device.get("driver", "").startswith("scsi"):  # Its controller's thread serves it.
            if "bus" in device:
                device = self._devices_by_id.get(device["bus"].rpartition(".")[0], {})
            else:
                device = self._scsi_controllers[0] if len(self._scsi_controllers) == 1 else {}
            if not device and any(o.get("qom-type") == "iothread" for o in self._objects.values()):
                return None
        names = (value for key, value in device.items() if key.rpartition(".")[2] == "iothread")
        return as_text(", ".join(names))


def _vhost_user_disk(name: str, device: Option, chardev: Option) -> ConfiguredDrive:
    """Another process serves the disk, so QEMU knows neither its image nor its cache mode."""
    location = locate_remote("vhost-user", [server_at(None, socket=chardev.get("path"))])
    queues = parse_count(device.get("num-queues", ""))
    drive = Drive(location.file, queues=queues, remote=location.remote)
    return ConfiguredDrive(as_text(name), frozenset([name]), drive)


def _cache_mode(layers: list[Option], device: Option) -> str | None:
    mode = layers[0].get("cache", "writeback")
    flags = CACHE_FLAGS.get("none" if mode == "off" else mode)
    if flags is None:
        return None
    settings = (
        block_nodes.lowest_setting(layers, f"cache.{key}")
        for key in ("writeback", "direct", "no-flush")
    )
    writeback, direct, no_flush = (
        default if setting is None else is_on(setting)
        for setting, default in zip(settings, flags, strict=True)
    )
    if device.get("write-cache", "auto") != "auto":
        writeback = is_on(device["write-cache"])
    return cache_mode_of(writeback, direct, no_flush)
