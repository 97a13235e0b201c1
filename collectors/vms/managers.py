"""Identifies a VM's manager, and the name, id and project that the VM has there."""

import os
import re
import stat
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from vmtop.collectors.system.hostfs import HostFs, as_text, read_text
from vmtop.collectors.vms.cmdline.config import Config
from vmtop.collectors.vms.cmdline.options import CommandLine, parse_memory

MAX_FILE_BYTES = 1 << 20
_INCUS = re.compile(
    r"(?:/run|/var/log|/var/snap/lxd/common)/(incus|lxd)(?:/logs)?/([^/]+)/qemu\.conf"
)
_MEMORY = re.compile(r'^\[memory\]\n(?:[^\[].*\n)*?size = "(\w+)"', re.MULTILINE)


class Identity(NamedTuple):
    manager: str | None
    name: str | None
    id: str | None = None
    project: str | None = None
    memory_bytes: int | None = None  # For a VM whose command line does not give it.


def identify(fs: HostFs, pid: int, argv: Sequence[str], config: Config, program: str) -> Identity:
    line, name = CommandLine(argv), config.name
    if program.startswith(("firecracker", "cloud-hyperviso")):
        return Identity("firecracker" if program[0] == "f" else "cloud-hypervisor", name)
    if config.libvirt and name:
        namespace, underscore, own_name = name.partition("_")
        in_a_pod = "kubepods" in (read_text(f"{fs.proc}/{pid}/cgroup") or "")
        if underscore and (in_a_pod or any("/kubevirt" in word for word in argv)):
            return Identity("kubevirt", own_name, name, namespace)
        return _from_libvirt(fs, pid, name)
    if ids := line.values("id"):
        return Identity("proxmox", name, as_text(ids[-1]))
    if any("/ganeti/" in path for path in line.values("pidfile", "qmp")):
        return Identity("ganeti", name)
    for path in line.values("readconfig"):
        if (match := _INCUS.fullmatch(path)) and match[2] != "..":
            size = _MEMORY.search(as_text(_read_plain_file(fs.root + path)))
            project, _, instance = as_text(match[2]).rpartition("_")
            memory_bytes = parse_memory(size[1]) if size else None
            return Identity(match[1], name or instance, None, project or "default", memory_bytes)
    return Identity(None, name)


def libvirt_status(fs: HostFs, name: str) -> bytes:
    """Reads the file in which libvirtd keeps a running domain's state. Only root may read it."""
    return b"" if "/" in name else _read_plain_file(f"{fs.run}/libvirt/qemu/{name}.xml")


def _from_libvirt(fs: HostFs, pid: int, name: str) -> Identity:
    """Anyone can give a process another VM's name, so the status file must name its pid."""
    text = libvirt_status(fs, name)
    try:
        status = ElementTree.fromstring(text) if b"openstack.org" in text else None
    except ElementTree.ParseError:
        status = None
    nova = None if status is None else status.find("domain/metadata/{*}instance")
    if status is None or nova is None or status.get("pid") != str(pid):
        return Identity("libvirt", name)
    return Identity(
        "nova", nova.findtext("{*}name") or name, name, nova.findtext("{*}owner/{*}project")
    )


def _read_plain_file(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return (
                file.read(MAX_FILE_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
            )
    except (OSError, ValueError):
        return b""
