"""A VM's configuration, parsed from its command line.

The command line may hold passwords, so only these parsed values leave the agent.
"""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from types import MappingProxyType

from vmtop.collectors.system.hostfs import as_text
from vmtop.collectors.vms.cmdline.drives import ConfiguredDrive, Drives
from vmtop.collectors.vms.cmdline.options import (
    CommandLine,
    Option,
    is_on,
    parse_count,
    parse_memory,
    parse_option,
)
from vmtop.collectors.vms.cmdline.services import agent_chardev, configured_services
from vmtop.sample.vms import Drive, Service

_MAC = re.compile(r"(?:[0-9a-f]{2}:){5}[0-9a-f]{2}")
_GENERIC_SOCKETS = ("api", "ch", "clh-api", "cloud-hypervisor", "socket")
# Managers whose client holds its socket, or fails if that is busy. docs/queries.md has the reasons.
_OWNED_SOCKETS = {
    "Ganeti": re.compile(r"\.kvmd$|/kvm-hypervisor/ctrl/|/ganeti/.*\.qmp$"),
    "Incus or LXD": re.compile(r"(^|/)qemu\.monitor$"),
    "Kata": re.compile(r"/vc/vm/[^/]+/qmp\.sock$"),
    "Lima": re.compile(r"/[._]?lima/[^/]+/qmp\.sock$"),
    "Xen": re.compile(r"/qmp-(libxl|libxenstat|event)-\d+$"),
}


@dataclass(frozen=True)
class QmpSocket:
    path: str  # As QEMU was given it, so perhaps relative.
    waits: bool  # QEMU does not start until someone connects.


@dataclass(frozen=True)
class Config:
    name: str | None
    uuid: str | None
    accelerator: str | None
    vcpus: int | None
    memory_bytes: int | None
    drives: tuple[ConfiguredDrive, ...]
    macs: tuple[str, ...]
    tap_macs: Mapping[str, str | None]  # By interface name or fd number, whichever QEMU was given.
    qmp_sockets: tuple[QmpSocket, ...]
    waits_for_client: bool
    libvirt: bool
    probe: bool  # Started to list its capabilities: with no machine, or stopped and empty.
    max_vcpus: int | None = None
    services: tuple[Service, ...] = ()
    agent_chardev: str | None = None
    qmp_owner: str | None = None  # The manager for which one of the QMP sockets is reserved.
    has_iothreads: bool = False
    memory_paths: tuple[str, ...] = ()  # The files, or their directories, that back its memory.
    flash_files: tuple[str, ...] = ()  # Firmware and its settings, which are no disks.
    accelerators: tuple[str, ...] = ()  # All that it names. QEMU uses the first that works.


def parse_config(argv: Sequence[str]) -> Config:
    line = CommandLine(argv)
    machine = line.merged("machine", "M", implied="type")
    name = line.merged("name", implied="guest").get("guest") or _last(line.values("id"))
    nics = line.each("device", "nic", "net", implied="driver")
    macs = [nic.get("mac", nic.get("macaddr", "")).lower() for nic in nics]
    sockets = _listening_sockets(line)
    libvirt = "charmonitor" in sockets
    qmp_sockets = _qmp_sockets(line, sockets)
    owners = [_owner_of(socket.path) for socket in qmp_sockets]
    objects = line.each("object", implied="qom-type")
    memory_paths = [each["mem-path"] for each in objects if "mem-path" in each]
    drives, accelerators = Drives(line, machine), _accelerators(line, machine)
    disks = tuple(drives.disks())
    is_empty = not (name or disks or nics or line.has("m", "kernel", "readconfig"))
    return Config(
        name=as_text(name) if name else None,
        uuid=_last(line.values("uuid")),
        # If it names none or several, only the process's fds show which is used.
        accelerator=accelerators[0] if len(accelerators) == 1 else None,
        vcpus=_vcpus(line),
        memory_bytes=_memory_bytes(line, machine),
        drives=disks,
        macs=tuple(mac for mac in macs if _MAC.fullmatch(mac)),
        tap_macs=MappingProxyType(_tap_macs(line)),
        qmp_sockets=tuple(s for s, owner in zip(qmp_sockets, owners, strict=True) if not owner),
        waits_for_client=any(socket.waits for socket in sockets.values()),
        libvirt=libvirt,
        probe=machine.get("type") == "none" or (line.has("S") and is_empty),
        max_vcpus=_vcpus(line, hotplug=True),
        services=configured_services(line),
        agent_chardev=agent_chardev(line),
        qmp_owner=next(filter(None, owners), None),
        has_iothreads=any(each.get("qom-type") == "iothread" for each in objects),
        memory_paths=tuple(map(as_text, memory_paths + line.values("mem-path"))),
        flash_files=tuple(drives.flash_files()),
        accelerators=accelerators,
    )


def parse_cloud_hypervisor(argv: Sequence[str]) -> Config:
    """Cloud Hypervisor has no VM name, so the API socket or its directory provides one."""
    line = CommandLine(argv)
    socket = PurePath(line.merged("api-socket", implied="path").get("path", ""))
    name = socket.parent.name if socket.stem in _GENERIC_SOCKETS else socket.stem
    cpus, nets = line.merged("cpus"), [parse_option(text) for text in line.lists("net")]
    macs = {as_text(n["tap"]): n.get("mac", "").lower() for n in nets if "tap" in n}
    disks = [parse_option(text) for text in line.lists("disk")]
    drives = {
        as_text(disk.get("id", f"disk{number}")): Drive(
            as_text(disk["path"]),
            "none" if is_on(disk.get("direct")) else "writeback",
            read_only=is_on(disk.get("readonly")),
            queues=parse_count(disk.get("num_queues", "1")),
        )
        for number, disk in enumerate(disks)
        if "path" in disk
    }
    return dataclasses.replace(
        parse_config(argv[:1]),
        name=as_text(name) or None,
        memory_bytes=parse_count(line.merged("memory").get("size", "")),
        max_vcpus=parse_count(cpus.get("max") or cpus.get("boot", "")),
        drives=tuple(ConfiguredDrive(name, frozenset(), drive) for name, drive in drives.items()),
        macs=tuple(filter(_MAC.fullmatch, macs.values())),
        tap_macs=MappingProxyType(
            {tap: mac if _MAC.fullmatch(mac) else None for tap, mac in macs.items()}
        ),
        services=tuple(
            Service("virtiofs", as_text(share.get("tag", "")), as_text(share.get("socket", "")))
            for share in map(parse_option, line.lists("fs"))
        ),
    )


def _last(values: list[str]) -> str | None:
    return values[-1] if values else None


def _accelerators(line: CommandLine, machine: dict[str, str]) -> tuple[str, ...]:
    named = [option.get("accel", "") for option in line.each("accel", implied="accel")]
    named += machine["accel"].split(":") if "accel" in machine else []
    named += ["kvm"] if line.has("enable-kvm") else []
    return tuple(dict.fromkeys(map(as_text, named)))


def _vcpus(line: CommandLine, hotplug: bool = False) -> int | None:
    smp = line.merged("smp", implied="cpus")
    if not smp:
        return None if line.has("readconfig") else 1
    parts = ("sockets", "dies", "clusters", "cores", "threads")
    try:
        present, topology = int(smp.get("cpus", 0)), math.prod(int(smp.get(p, 1)) for p in parts)
        maximum = int(smp.get("maxcpus", 0)) or max(present, topology)
        count = maximum if hotplug else present or maximum
    except ValueError:
        return None
    return count if 0 < count < 2**16 else None


def _memory_bytes(line: CommandLine, machine: Option) -> int | None:
    """The guest's RAM. To the guest, and to QEMU's balloon, an NVDIMM or virtio-pmem is storage."""
    objects = line.by_id("object", implied="qom-type")

    def size_of(backend: str | None) -> int | None:
        return parse_count(objects.get(backend or "", {}).get("size", ""))

    boot = line.merged("m", implied="size").get("size", "")
    sizes = [parse_memory(boot) or size_of(machine.get("memory-backend"))]
    for device in line.each("device", implied="driver"):
        if device.get("driver") == "pc-dimm":
            sizes.append(size_of(device.get("memdev")))
        elif device.get("driver", "").startswith("virtio-mem"):
            sizes.append(parse_count(device.get("requested-size", "0")))
    total = sum(filter(None, sizes))
    return total if None not in sizes and total < 2**63 else None


def _tap_macs(line: CommandLine) -> dict[str, str | None]:
    by_netdev = {d["netdev"]: d.get("mac") for d in line.each("device") if "netdev" in d}
    macs: dict[str, str | None] = {}
    for netdev in line.each("netdev", "nic", "net", implied="type"):
        mac = (netdev.get("mac") or by_netdev.get(netdev.get("id", "")) or "").lower()
        handle = netdev.get("ifname") or netdev.get("fd") or netdev.get("fds", "").split(":")[0]
        if netdev.get("type") == "tap" and handle:
            macs[as_text(handle)] = mac if _MAC.fullmatch(mac) else None
    return macs


def _listening_sockets(line: CommandLine) -> dict[str, QmpSocket]:
    """Keyed by chardev id, or by the text of an option such as -qmp. TCP and fds have no path."""
    options = {option.get("id", ""): option for option in line.each("chardev", implied="backend")}
    flags = ("qmp", "qmp-pretty", "monitor", "serial")
    for text, option in zip(line.values(*flags), line.each(*flags, implied="at"), strict=True):
        kind, _, path = option.get("at", "").partition(":")
        options[text] = {"path": path if kind == "unix" else option.get("unix:path", ""), **option}
    return {
        name: QmpSocket(
            path=option.get("path", ""),
            waits="nowait" not in option and is_on(option.get("wait", "on")),
        )
        for name, option in options.items()
        if is_on(option.get("server"))
    }


def _qmp_sockets(line: CommandLine, listening: dict[str, QmpSocket]) -> tuple[QmpSocket, ...]:
    names = [text.removeprefix("chardev:") for text in line.values("qmp", "qmp-pretty")]
    monitors = line.each("mon", implied="chardev")
    names += [each.get("chardev", "") for each in monitors if each.get("mode") == "control"]
    sockets = [listening[name] for name in names if name in listening and name != "charmonitor"]
    return tuple(each for each in sockets if each.path)


def _owner_of(path: str) -> str | None:
    return next((owner for owner, paths in _OWNED_SOCKETS.items() if paths.search(path)), None)
